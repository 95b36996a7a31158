// What the processes of one collective send each other, and what each makes of it.
#pragma once

#include <span>

#include "runtime/collective/collective.h"

namespace ferrule::runtime::mpi {

/// One process's side of a meeting. In each round every party sends every other one payload. Operands travel
/// unsummed, so that the results have the same bits however the members are spread over processes.
class Exchange {
 public:
  /// The members in one process. The first stands for them all.
  struct Party {
    int64_t process = 0;
    Dims positions;
  };

  /// `processes` is by rank.
  Exchange(const Meeting& meeting, const Dims& processes, int64_t own_process);

  /// Every process has them in the same order.
  const std::vector<Party>& parties() const { return parties_; }
  size_t own() const { return own_; }
  /// A large all-reduce takes two: each party sums one slice, and then they share the sums.
  int round_count() const;
  int64_t payload_bytes(int round, size_t sender, size_t receiver) const;
  void pack(int round, size_t receiver, std::byte* payload) const;
  /// `payloads` is by party. The last round completes the results.
  void unpack(int round, std::vector<const std::byte*> payloads) const;

 private:
  struct Range {
    int64_t begin = 0;
    int64_t bytes = 0;
  };

  bool is_sliced(size_t array) const;
  Range slice(size_t array, size_t party) const;
  bool leads(int64_t position) const { return parties_[party_of_[position]].positions[0] == position; }
  /// What position `to` needs of position `from`: of its operand in the first round, and later of its result.
  Range needed(int round, size_t array, int64_t from, int64_t to) const;
  /// Calls `visit(array, from, range)` for the parts of a payload, in their order.
  template <typename Visit>
  void for_each_part(int round, size_t sender, size_t receiver, const Visit& visit) const;
  /// `parts` is by position.
  void combine(int round, size_t array, int64_t to, std::span<const std::byte* const> parts) const;
  std::byte* source(int round, size_t array, int64_t position) const;
  std::byte* result(size_t array, int64_t position) const { return source(1, array, position); }

  const Meeting& meeting_;
  const Collective& op_;
  std::vector<Party> parties_;
  /// By position.
  std::vector<size_t> party_of_;
  size_t own_ = 0;
};

}  // namespace ferrule::runtime::mpi

// Collectives as the runtime performs them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/calls/collective.h"

namespace ferrule::runtime {

/// A collective call, checked and with its groups listed.
struct Collective : CollectiveSpec {
  /// Throws InvalidArgument where the types or the config make no sense.
  explicit Collective(const CallSpec& spec);

  /// The ranks of a group, by position.
  const Dims& group_of(int rank) const { return groups[group_numbers[rank]]; }

  /// Sums are of f32, f64, complex numbers, and integers of 32 or 64 bits.
  std::vector<Type> operands;
  std::vector<Type> results;
  std::vector<Dims> groups;
  /// Equal where two participants agree, in whichever process.
  uint64_t signature = 0;
  /// With the user's source line, for messages.
  std::string description;
};

bool is_collective(const CallSpec& spec);
bool is_rank_query(const CallSpec& spec);

/// One collective of one group, with the memory of its members.
struct Meeting {
  const Collective& op;
  const Dims& group;
  /// By position: the addresses of the operands and then of the results. Null in another process.
  std::vector<void* const*> buffers;
};

/// Performs a meeting whose members are all in this process, as independent pieces that any threads may do
/// in any order. The results do not depend on who does which.
class LocalExchange {
 public:
  explicit LocalExchange(const Meeting& meeting);

  int64_t piece_count() const { return first_pieces_.back(); }
  /// How much is read and written in all.
  int64_t bytes() const { return bytes_; }
  void perform(int64_t piece) const;

 private:
  /// The length of the arrays, or of their parts, of which a piece covers one range.
  int64_t extent(size_t array) const;

  const Meeting& meeting_;
  /// For each array its first piece, and last the number of pieces.
  Dims first_pieces_{0};
  int64_t bytes_ = 0;
};

}  // namespace ferrule::runtime

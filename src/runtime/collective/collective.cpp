#include "runtime/collective/collective.h"

#include <algorithm>
#include <cstring>

#include "base/calls/collective.h"
#include "base/calls/simple.h"
#include "base/error.h"
#include "base/hash.h"
#include "runtime/collective/sum.h"
#include "runtime/copy.h"

namespace ferrule::runtime {
namespace {

using Kind = Collective::Kind;

/// A multiple of every element's width.
constexpr int64_t kPieceBytes = 64 << 10;

template <typename... Parts>
void require(bool holds, const CallSpec& spec, const Parts&... message) {
  if (!holds) fail(Code::InvalidArgument, spec.description, ": ", message...);
}

std::vector<Dims> groups_of(const CallSpec& spec, const Dims& numbers, const Dims& positions) {
  require(!numbers.empty() && numbers.size() == positions.size(), spec, "expected a place for each rank");
  std::vector<Dims> groups;
  for (const int64_t number : numbers) {
    if (number < 0) continue;
    require(number < std::ssize(numbers), spec, "there is no group ", number);
    groups.resize(std::max<size_t>(groups.size(), number + 1));
    groups[number].push_back(-1);
  }
  for (size_t rank = 0; rank < numbers.size(); ++rank) {
    if (numbers[rank] < 0) continue;
    Dims& group = groups[numbers[rank]];
    const int64_t position = positions[rank];
    require(position >= 0 && position < std::ssize(group) && group[position] < 0, spec,
            "expected distinct positions within each group, found ", positions);
    group[position] = static_cast<int64_t>(rank);
  }
  return groups;
}

bool fit_together(Kind kind, const Type& operand, const Type& result, int64_t members) {
  const bool sums = kind == Kind::AllReduce || kind == Kind::ReduceScatter;
  if (operand.element != result.element || (sums && bit_width(operand.element) < 32)) return false;
  const auto is_part_of = [&](const Type& part, const Type& whole) {
    return whole.size() % members == 0 && whole.size() / members == part.size();
  };
  if (kind == Kind::ReduceScatter) return is_part_of(result, operand);
  if (kind == Kind::AllGather) return is_part_of(operand, result);
  return operand.size() == result.size() && (kind != Kind::AllToAll || operand.size() % members == 0);
}

/// One range of bytes of one array of every member.
class Piece {
 public:
  Piece(const Meeting& meeting, size_t array, int64_t begin, int64_t bytes)
      : meeting_(meeting), array_(array), begin_(begin), bytes_(bytes) {}

  void perform(int64_t part) const {
    const int64_t members = std::ssize(meeting_.group);
    if (meeting_.op.kind == Kind::AllReduce) return sum(0, 0, members);
    for (int64_t to = 0; to < members; ++to) {
      if (meeting_.op.kind == Kind::ReduceScatter) {
        sum(to * part, to, to + 1);
      } else if (meeting_.op.kind != Kind::Permute) {
        const int64_t offset = meeting_.op.kind == Kind::AllToAll ? to * part : 0;
        for (int64_t from = 0; from < members; ++from)
          std::memcpy(result(to) + from * part, operand(from) + offset, bytes_);
      } else if (const int64_t from = meeting_.op.sources[meeting_.group[to]]; from >= 0) {
        std::memcpy(result(to), operand(from), bytes_);
      } else {
        std::memset(result(to), 0, bytes_);
      }
    }
  }

 private:
  const std::byte* operand(int64_t position) const {
    return static_cast<const std::byte*>(meeting_.buffers[position][array_]) + begin_;
  }
  std::byte* result(int64_t position) const {
    return static_cast<std::byte*>(meeting_.buffers[position][meeting_.op.operands.size() + array_]) + begin_;
  }

  /// Adds the operands from `offset` on, for the positions from `first` up to `end`.
  void sum(int64_t offset, int64_t first, int64_t end) const {
    std::vector<const std::byte*> terms(meeting_.group.size());
    for (int64_t from = 0; from < std::ssize(terms); ++from) terms[from] = operand(from) + offset;
    add_in_order(meeting_.op.operands[array_].element, result(first), terms, bytes_);
    constexpr int64_t kCachedBytes = 32 << 20;
    const bool fits_caches = meeting_.op.results[array_].bytes() * (end - first) < kCachedBytes;
    for (int64_t to = first + 1; to < end; ++to) {
      if (fits_caches) {
        std::memcpy(result(to), result(first), bytes_);
      } else {
        copy_past_caches(result(to), result(first), bytes_);
      }
    }
  }

  const Meeting& meeting_;
  size_t array_;
  int64_t begin_;
  int64_t bytes_;
};

}  // namespace

Collective::Collective(const CallSpec& spec)
    : CollectiveSpec(read_collective(spec)),
      operands(spec.operands),
      results(spec.results),
      groups(groups_of(spec, group_numbers, positions)),
      signature(hash_of(spec.config)),
      description(name) {
  if (const size_t at = spec.description.find(" at "); at != std::string::npos)
    description += spec.description.substr(at);
  require(operands.size() == results.size(), spec, "expected one result for each operand");
  for (size_t i = 0; i < operands.size(); ++i) {
    signature = hash_combine(signature, hash_of(operands[i]));
    for (const Dims& group : groups) {
      require(group.empty() || fit_together(kind, operands[i], results[i], std::ssize(group)), spec,
              "a group of ", group.size(), " cannot make ", results[i], " of ", operands[i]);
    }
  }
  if (kind != Kind::Permute) return;
  require(sources.size() == group_numbers.size(), spec, "expected a source for each rank");
  for (int rank = 0; rank < std::ssize(sources); ++rank)
    require(group_numbers[rank] < 0 || sources[rank] < std::ssize(group_of(rank)), spec,
            "there is no position ", sources[rank]);
}

bool is_collective(const CallSpec& spec) { return spec.target == CollectiveSpec::kTarget; }

bool is_rank_query(const CallSpec& spec) {
  return spec.target == kRankTarget && spec.operands.empty() && spec.results.size() == 1 &&
         spec.results[0] == Type{ElementType::I32, {}};
}

LocalExchange::LocalExchange(const Meeting& meeting) : meeting_(meeting) {
  const Collective& op = meeting.op;
  for (size_t array = 0; array < op.operands.size(); ++array) {
    first_pieces_.push_back(first_pieces_.back() + ceil_div(extent(array), kPieceBytes));
    bytes_ += (op.operands[array].bytes() + op.results[array].bytes()) * std::ssize(meeting.group);
  }
}

int64_t LocalExchange::extent(size_t array) const {
  const Collective& op = meeting_.op;
  const int64_t bytes = std::min(op.operands[array].bytes(), op.results[array].bytes());
  return op.kind == Kind::AllToAll ? bytes / std::ssize(meeting_.group) : bytes;
}

void LocalExchange::perform(int64_t piece) const {
  const size_t array = std::ranges::upper_bound(first_pieces_, piece) - first_pieces_.begin() - 1;
  const int64_t begin = (piece - first_pieces_[array]) * kPieceBytes;
  const int64_t part = extent(array);
  Piece(meeting_, array, begin, std::min(kPieceBytes, part - begin)).perform(part);
}

}  // namespace ferrule::runtime

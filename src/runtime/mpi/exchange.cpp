#include "runtime/mpi/exchange.h"

#include <algorithm>
#include <cstring>

#include "runtime/collective/sum.h"

namespace ferrule::runtime::mpi {
namespace {

using Kind = Collective::Kind;

/// The width of the widest element.
constexpr int64_t kAlignment = 16;
/// Sending this much takes about as long as a further round.
constexpr int64_t kBytesPerRound = 64 << 10;

int64_t aligned(int64_t bytes) { return ceil_div(bytes, kAlignment) * kAlignment; }

}  // namespace

Exchange::Exchange(const Meeting& meeting, const Dims& processes, int64_t own_process)
    : meeting_(meeting), op_(meeting.op) {
  for (int64_t position = 0; position < std::ssize(meeting.group); ++position) {
    const int64_t process = processes[meeting.group[position]];
    const size_t party = std::ranges::find(parties_, process, &Party::process) - parties_.begin();
    if (party == parties_.size()) parties_.push_back({process});
    parties_[party].positions.push_back(position);
    party_of_.push_back(party);
    if (process == own_process) own_ = party;
  }
}

int Exchange::round_count() const {
  for (size_t array = 0; array < op_.operands.size(); ++array) {
    if (is_sliced(array)) return 2;
  }
  return 1;
}

bool Exchange::is_sliced(size_t array) const {
  // Two members would send as much in slices as they do whole.
  return op_.kind == Kind::AllReduce &&
         op_.operands[array].bytes() * (std::ssize(party_of_) - 2) >= kBytesPerRound;
}

Exchange::Range Exchange::slice(size_t array, size_t party) const {
  const int64_t bytes = op_.operands[array].bytes();
  if (!is_sliced(array)) return {0, bytes};
  const int64_t each = aligned(ceil_div(bytes, std::ssize(parties_)));
  const int64_t begin = std::min(bytes, each * static_cast<int64_t>(party));
  return {begin, std::min(each, bytes - begin)};
}

Exchange::Range Exchange::needed(int round, size_t array, int64_t from, int64_t to) const {
  if (round > 0)
    return is_sliced(array) && leads(from) && leads(to) ? slice(array, party_of_[from]) : Range{};
  const int64_t bytes = op_.operands[array].bytes();
  const int64_t part = bytes / std::ssize(party_of_);
  switch (op_.kind) {
    case Kind::AllReduce:
    case Kind::AllGather: return leads(to) ? slice(array, party_of_[to]) : Range{};
    case Kind::ReduceScatter:
    case Kind::AllToAll: return {to * part, part};
    case Kind::Permute: return {0, op_.sources[meeting_.group[to]] == from ? bytes : 0};
  }
  return {};
}

template <typename Visit>
void Exchange::for_each_part(int round, size_t sender, size_t receiver, const Visit& visit) const {
  for (size_t array = 0; array < op_.operands.size(); ++array) {
    for (const int64_t to : parties_[receiver].positions) {
      for (const int64_t from : parties_[sender].positions) {
        if (const Range range = needed(round, array, from, to); range.bytes > 0) visit(array, from, range);
      }
    }
  }
}

int64_t Exchange::payload_bytes(int round, size_t sender, size_t receiver) const {
  int64_t bytes = 0;
  for_each_part(round, sender, receiver,
                [&](size_t, int64_t, Range range) { bytes += aligned(range.bytes); });
  return bytes;
}

void Exchange::pack(int round, size_t receiver, std::byte* payload) const {
  for_each_part(round, own_, receiver, [&](size_t array, int64_t from, Range range) {
    std::memcpy(payload, source(round, array, from) + range.begin, range.bytes);
    std::memset(payload + range.bytes, 0, aligned(range.bytes) - range.bytes);
    payload += aligned(range.bytes);
  });
}

void Exchange::unpack(int round, std::vector<const std::byte*> payloads) const {
  std::vector<const std::byte*> parts(party_of_.size());
  for (size_t array = 0; array < op_.operands.size(); ++array) {
    if (op_.results[array].bytes() == 0 || (round > 0 && !is_sliced(array))) continue;
    for (const int64_t to : parties_[own_].positions) {
      for (int64_t from = 0; from < std::ssize(parts); ++from) {
        const Range range = needed(round, array, from, to);
        if (const size_t party = party_of_[from]; party == own_) {
          parts[from] = source(round, array, from) + range.begin;
        } else {
          parts[from] = payloads[party];
          payloads[party] += aligned(range.bytes);
        }
      }
      combine(round, array, to, parts);
    }
  }
}

void Exchange::combine(int round, size_t array, int64_t to, std::span<const std::byte* const> parts) const {
  const Type& type = op_.results[array];
  std::byte* out = result(array, to);
  const int64_t bytes = type.bytes();
  if (!leads(to) && (op_.kind == Kind::AllReduce || op_.kind == Kind::AllGather)) {
    if (round > 0 || !is_sliced(array)) std::memcpy(out, result(array, parties_[own_].positions[0]), bytes);
  } else if (round > 0) {
    for (size_t party = 0; party < parties_.size(); ++party) {
      const Range range = slice(array, party);
      if (party != own_) std::memcpy(out + range.begin, parts[parties_[party].positions[0]], range.bytes);
    }
  } else if (op_.kind == Kind::AllReduce || op_.kind == Kind::ReduceScatter) {
    const Range range = op_.kind == Kind::AllReduce ? slice(array, own_) : Range{0, bytes};
    add_in_order(type.element, out + range.begin, parts, range.bytes);
  } else if (op_.kind != Kind::Permute) {
    const int64_t each = bytes / std::ssize(parts);
    for (int64_t from = 0; from < std::ssize(parts); ++from)
      std::memcpy(out + from * each, parts[from], each);
  } else if (const int64_t from = op_.sources[meeting_.group[to]]; from >= 0) {
    std::memcpy(out, parts[from], bytes);
  } else {
    std::memset(out, 0, bytes);
  }
}

std::byte* Exchange::source(int round, size_t array, int64_t position) const {
  return static_cast<std::byte*>(
      meeting_.buffers[position][round == 0 ? array : op_.operands.size() + array]);
}

}  // namespace ferrule::runtime::mpi

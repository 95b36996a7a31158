// The calls that have few settings, or none.
#pragma once

#include "base/calls/spec.h"

namespace ferrule {

/// (keys...) -> i32[rows, k]. Keys are u32 or u64 [rows, n]. Gives the positions of each row's first k
/// elements in stable, ascending, lexicographic order.
inline constexpr std::string_view kArgsortTarget = "ferrule.argsort";
/// (keys, values) -> values in the stable order of the keys. Both are [rows, n] and of one width, 32 or 64
/// bits; the keys are unsigned.
inline constexpr std::string_view kSortTarget = "ferrule.sort";
/// () -> u64[]. Counts its calls in this process, so each gives another seed.
inline constexpr std::string_view kRngSeedTarget = "ferrule.rng_seed";
/// () -> i32[]. The rank of a device is replica * partitions + partition.
inline constexpr std::string_view kRankTarget = "ferrule.rank";

/// The op `fft`, with its settings.
struct FftSpec {
  static constexpr std::string_view kTarget = "ferrule.fft";
  static constexpr Key<Dims> kLengths{"lengths"};

  Attributes config() const { return {{kCallKind, kind}, {kLengths, lengths}}; }
  static FftSpec read(const CallSpec& spec) { return {spec.config[kCallKind], spec.config[kLengths]}; }

  std::string kind;
  Dims lengths;
};

/// Sends its operands to the host, and then receives its results. Tokens are left out.
struct HostTransferSpec {
  static constexpr std::string_view kTarget = "ferrule.host_transfer";
  /// Sends only one array of u64: the device's number in its process, and the addresses of the operands and
  /// the results. The host may use that memory until the send returns.
  static constexpr std::string_view kLendingTarget = "ferrule.lend_to_host";
  static constexpr Key<int64_t> kChannel{"channel"};

  Attributes config() const { return {{kChannel, channel}}; }
  static HostTransferSpec read(const CallSpec& spec) { return {spec.config[kChannel]}; }

  int64_t channel = 0;
};

/// In a GPU's program: runs one of the parts that were left to the processor.
struct OnCpuSpec {
  static constexpr std::string_view kTarget = "ferrule.on_cpu";
  static constexpr Key<int64_t> kPart{"part"};

  Attributes config() const { return {{kPart, part}}; }
  static OnCpuSpec read(const CallSpec& spec) { return {spec.config[kPart]}; }

  int64_t part = 0;
};

}  // namespace ferrule

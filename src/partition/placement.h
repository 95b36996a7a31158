// Decides which ops run on the accelerator, and in which order. It sees a program only as the facts below,
// which a policy supplies (partition.h), so it knows neither a dialect nor a back end.
//
// Ops may be reordered only where nothing can tell, with one exception: of two independent ops that would
// both fail, with no fence between them, either may fail first.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/region.h"
#include "partition/report.h"

namespace ferrule::partition {

using ir::Value;
using ir::Values;

struct Effects {
  /// Classes of memory, numbered by the policy. Values of different classes never overlap.
  std::vector<int> reads;
  std::vector<int> writes;
  /// What it does can be seen even if the program then fails: it raises on purpose, writes to an argument,
  /// prints, or joins a collective. No op that can fail, and no other fence, moves past it.
  bool is_fence = false;
  bool can_fail = true;
};

/// A value, as the boundary of a segment sees it. Costs and gains are in microseconds.
struct Crossing {
  std::string type;
  /// -1 where unknown.
  int64_t bytes = -1;
  bool can_enter = true;
  bool can_leave = true;
  /// Its users cannot share a segment with its maker, as they are specialised on what it turns out to be.
  bool ends_segment = false;
  /// Of entering or leaving.
  double cost = 0;
  /// Of staying within one segment, where it need never be stored.
  double gain = 0;
};

struct Block;

/// An op. The policy describes the op itself, and `place` adds what its blocks hold.
struct PlacedOp {
  std::string name;
  ir::Location location;
  Values operands;
  Values results;
  std::vector<Block> blocks;

  /// Why it runs on the host; empty if it need not.
  std::string refusal;
  Effects effects;
  /// It is made anew in each segment that needs its result, which therefore never crosses. It has no effects
  /// but its reads, which count as its users'.
  bool is_remade = false;
  /// It computes no array, so it is worth compiling only for the sake of an op that does.
  bool is_bookkeeping = false;
  /// It may well turn out not to compile. It gets a segment of its own, so that it takes no other op with it.
  bool is_doubtful = false;
  /// See Report::Op.
  bool is_counted = true;
  /// The report shows it even in a fallback segment that has no counted op.
  bool is_notable = false;
  /// Its blocks may run many times.
  bool repeats = false;
  /// The position of a block that need not compile, or -1. A segment that would enter it runs on the host.
  int abandoned_block = -1;
  /// What compiling it saves.
  double gain = 0;
};

/// Consecutive ops on one side.
struct Run {
  bool is_compiled = false;
  /// Counts the compiled runs of the whole program.
  int64_t index = -1;
  /// Positions of nodes, in the order in which they run. One that is remade stands in every run that needs
  /// it.
  std::vector<int> nodes;
  Values inputs;
  Values outputs;
};

/// A closed region.
struct Block {
  std::string name;
  std::vector<PlacedOp> nodes;
  std::vector<Crossing> values;
  Values results;
  /// The decision. It stays empty within a node that is compiled whole.
  std::vector<Run> runs;
};

struct Limits {
  /// The fewest counted ops in a compiled run. Where it is given, the costs play no part.
  std::optional<int64_t> min_block_size;
  /// Of each call of a segment.
  double launch_cost = 0;
  /// Of having a segment at all, which the trips of a loop share.
  double setup_cost = 0;
};

/// Fills in the runs of a program's outermost blocks, and of every block whose node stays on the host.
/// The costs never break up an outermost block that can be compiled whole.
Report place(std::vector<Block>& blocks, const Limits& limits);

}  // namespace ferrule::partition

// The indices, loads and stores of a kernel on a processor. Along the vectorised axis each value is the same
// in all lanes, steps evenly, or varies, which gives scalars, vector loads or gathers.
#pragma once

#include "kernel/unfolder.h"

namespace ferrule::kernel {

class VectorAccess : public Unfolder {
 protected:
  /// See CpuSchedule for `overwrites_input`.
  VectorAccess(const Kernel& kernel, bool overwrites_input)
      : Unfolder(kernel), overwrites_input_(overwrites_input) {}

  /// An index along the vectorised axis: uniform + step * lane + varying.
  struct Parts {
    int uniform = -1;
    int64_t step = 0;
    int varying = -1;
  };

  const OpenLoop* vector_scope() const;
  int vector_lanes() const;
  bool varies(AxisSet axes) const;
  /// The lanes that no earlier trip has covered, or -1 where that is always all of them.
  int fresh_lanes() const;

  Parts take_apart(const Index& index, Scalar uniform_type, Scalar varying_type);
  int index_value(const Index& index, Scalar type) override;
  int moved(int offset, int64_t by);

  int load(const Access& access) override;
  /// For the loop of a fold over a row that the last outer loop then goes over: asks for this row of each
  /// large output, and for the next of each large input, so that memory works while the fold computes.
  void prefetch_from_fold(const Loop& loop, AxisSet bound);
  void prefetch_lanes(const Access& access, const Index& offset);
  void store_all();

 private:
  /// The processor does not follow several short rows that a fold reads at once.
  void prefetch_short_rows(const Loop& loop, AxisSet bound);
  int lane_offsets(const Parts& parts, Scalar type);
  int near_buffer(int offset, int lanes, int64_t size);
  int load_column(const Access& access, int64_t step);
  void store_neighbours(const Access& access, const Parts& address, Ids columns, int mask);

  const bool overwrites_input_;
};

}  // namespace ferrule::kernel

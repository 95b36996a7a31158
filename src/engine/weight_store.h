#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/fork.h"
#include "base/pages.h"
#include "ferrule/client.h"

namespace ferrule::engine {

/// An f32 array as [panel, row, column within the panel], which is how the plugin's products and convolutions
/// read it fastest. The last panel is filled with zeros.
struct PanelLayout {
  Type stored(const Type& array) const;

  /// The axes that are summed over, which make the rows, and last that of the columns.
  Dims axes;
  /// A multiple of 8.
  int64_t width = 0;

  bool operator==(const PanelLayout&) const = default;
};

/// The one copy of each of Ferrule's own weights, which never change. Weights that are the same array share
/// everything. Any number of threads may use it at once.
class WeightStore {
 public:
  /// If it `is_sole_owner`, nobody else reads their memory.
  WeightStore(std::vector<Tensor> weights, bool is_sole_owner);

  /// The first call for a weight rearranges it as wished, and frees what it was. Returns how it is stored.
  std::optional<PanelLayout> settle(size_t index, std::optional<PanelLayout> wish);
  /// Of a weight that is settled. All variants of all segments share it.
  const Buffer& buffer(size_t index, const Client& client);
  /// Of a weight that is settled.
  const Tensor& stored(size_t index) const { return slots_.at(index)->stored; }
  /// As it was given. That takes a copy if it has been rearranged.
  Tensor original(size_t index) const;

 private:
  struct Slot {
    Type type;
    Tensor stored;
    std::optional<PanelLayout> panels;
    bool is_settled = false;
    /// Whether someone else may read `stored`, which then must stay as it is.
    bool is_shared = false;
    std::unique_ptr<Buffer> buffer;
  };

  std::vector<std::shared_ptr<Slot>> slots_;
  PageArena arena_;
  mutable TurnMutex mutex_;
};

}  // namespace ferrule::engine

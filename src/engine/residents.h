// State that stays on a GPU between calls. The rest of the engine passes the state's tensors in host memory,
// and here a variant finds the buffer that stands for each.
#pragma once

#include <map>
#include <vector>

#include "base/fork.h"
#include "ferrule/client.h"

namespace ferrule::engine {

/// While the buffer has data, the tensor is out of date.
struct Resident {
  /// Updates the tensor, and empties the buffer.
  void bring_home();

  Tensor tensor;
  Buffer buffer;
};

/// Any number of threads may use it at once.
class Residents {
 public:
  /// Makes some known for the length of one call.
  class Loan {
   public:
    Loan(Residents& residents, std::vector<Resident*> lent);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

   private:
    Residents& residents_;
    const std::vector<Resident*> lent_;
  };

  /// Null unless the tensor is that of one which is lent.
  Resident* find(const Tensor& tensor) const;

 private:
  mutable BriefMutex mutex_;
  std::map<const void*, Resident*> by_address_;
};

}  // namespace ferrule::engine

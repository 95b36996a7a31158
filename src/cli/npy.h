// NumPy's .npy and .npz files.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "formats/bytes.h"

namespace ferrule::cli {

struct InputArray {
  /// Row-major and in the host's byte order.
  Tensor tensor;
  /// The file says only how wide an element is, as for bfloat16. The tensor is then unsigned.
  bool is_opaque = false;
};

using NamedArrays = std::vector<std::pair<std::string, InputArray>>;

/// In a file, any byte but 0 is true. A tensor of another type is left as it is.
Tensor with_plain_bools(const Tensor& tensor);

bool is_npy(std::string_view bytes);
/// Reads header versions 1 to 3. Refuses arrays of objects, which are pickles, and of strings and records.
InputArray read_npy(const formats::Bytes& file);
/// In the order of the file, and named without ".npy".
NamedArrays read_npz(const formats::Bytes& file, int64_t max_bytes);

/// The two parts of a .npy file.
struct NpyFile {
  std::string header;
  formats::Bytes data;
};

/// Elements of a type that NumPy lacks are widened, exactly, to float32, int8 or uint8.
NpyFile encode_npy(const Tensor& tensor);
/// A string array of rank 0, from UTF-8.
NpyFile encode_npy(std::string_view text);

}  // namespace ferrule::cli

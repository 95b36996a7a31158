// Runs the models that export_models.py writes, and compares their results with the frameworks'.
#include <ferrule/ferrule.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <set>
#include <stdexcept>
#include <string>

namespace {

using ferrule::Model;
using ferrule::Tensor;
using ferrule::Value;

/// The start of a file of raw floats.
Tensor read_floats(const std::string& path, const ferrule::Dims& dims) {
  Tensor tensor({ferrule::ElementType::F32, dims});
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(tensor.data()), tensor.type().bytes()))
    throw std::runtime_error("cannot read " + path);
  return tensor;
}

void check(const Tensor& logits, const std::string& path) {
  const Tensor expected = read_floats(path, logits.type().dims);
  for (int64_t i = 0; i < logits.type().size(); ++i) {
    const float ours = logits.elements<float>()[i], theirs = expected.elements<float>()[i];
    if (!(std::abs(ours - theirs) <= 1e-4 * (1 + std::abs(theirs))))
      throw std::runtime_error("element " + std::to_string(i) + " differs from that of " + path);
  }
  std::cout << "  " << to_string(Value(logits)) << " matches\n";
}

void run_perceptron(const std::string& stem) {
  const Model model = Model::load(stem + ".jax");
  std::cout << to_string(model.signature()) << '\n';
  for (const int64_t batch : {1, 3, 8}) {
    const Value result = model(Value::dict({{"features", read_floats(stem + ".input", {batch, 16})}}));
    check(result["logits"].as_tensor(), stem + ".expected");
  }

  try {
    model(Value::dict({{"features", Tensor({ferrule::ElementType::I64, {3, 16}})}}));
  } catch (const ferrule::Error& error) {
    std::cout << "  a wrong argument gives " << to_string(error.code()) << ": " << error.what() << '\n';
  }
}

void run_resnet(const std::string& stem) {
  const Model model = Model::load(stem + ".pt2");
  std::cout << to_string(model.signature()) << '\n';
  for (const int64_t batch : {1, 3, 8})
    check(model(read_floats(stem + ".input", {batch, 3, 224, 224})).as_tensor(), stem + ".expected");
}

void list_libraries() {
  std::set<std::string> libraries;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(".so") != std::string::npos) libraries.insert(line.substr(line.find('/')));
  }
  for (const std::string& library : libraries) std::cout << "loaded " << library << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : ".";
  run_perceptron(folder + "/perceptron");
  run_resnet(folder + "/resnet18");
  list_libraries();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Fits a line to data that is spread over four replicas. Each has a thread of its own, which compiles and
// launches its program with no device assignment: the replicas find each other by the key and size of their
// group.
//
// To spread them over two or four processes, run `mpiexec -n 2 data_parallel --mpi`.
#include <ferrule/client.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <string_view>
#include <vector>

namespace {

using ferrule::Buffer;
using ferrule::Client;
using ferrule::ElementType;
using ferrule::Tensor;

constexpr int64_t kReplicas = 4;
constexpr int64_t kRows = 8;
constexpr int kSteps = 200;

/// One step of gradient descent on the squared error, with the gradients of all replicas summed.
constexpr std::string_view kStep = R"(
func.func @main(%w: tensor<2xf32>, %x: tensor<8x2xf32>, %y: tensor<8xf32>) -> (tensor<2xf32>, tensor<f32>) {
  %guess = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<8x2xf32>, tensor<2xf32>) -> tensor<8xf32>
  %error = stablehlo.subtract %guess, %y : tensor<8xf32>
  %own_loss = stablehlo.dot_general %error, %error, contracting_dims = [0] x [0]
      : (tensor<8xf32>, tensor<8xf32>) -> tensor<f32>
  %own_gradient = stablehlo.dot_general %error, %x, contracting_dims = [0] x [0]
      : (tensor<8xf32>, tensor<8x2xf32>) -> tensor<2xf32>
  %gradient, %loss = "stablehlo.all_reduce"(%own_gradient, %own_loss) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
  }) {replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}
      : (tensor<2xf32>, tensor<f32>) -> (tensor<2xf32>, tensor<f32>)
  %rate = stablehlo.constant dense<0.02> : tensor<2xf32>
  %change = stablehlo.multiply %rate, %gradient : tensor<2xf32>
  %next = stablehlo.subtract %w, %change : tensor<2xf32>
  return %next, %loss : tensor<2xf32>, tensor<f32>
})";

/// Returns whether the replica has found the line y = 3x - 1.
bool train(const Client& client, int device) {
  // All of a replica's points have the same x, so none could find the line alone.
  const float x = 0.5F * static_cast<float>(device) - 0.75F;
  Tensor features({ElementType::F32, {kRows, 2}});
  Tensor targets({ElementType::F32, {kRows}});
  for (int64_t row = 0; row < kRows; ++row) {
    features.elements<float>()[2 * row] = x;
    features.elements<float>()[2 * row + 1] = 1;
    targets.elements<float>()[row] = 3 * x - 1 + (row % 2 == 0 ? 0.1F : -0.1F);
  }
  const Buffer inputs = client.upload(features, device);
  const Buffer outputs = client.upload(targets, device);
  Buffer weights = client.upload(Tensor({ElementType::F32, {2}}), device);
  Buffer loss;

  ferrule::CompileOptions options;
  options.options = {{"ferrule_group_key", std::string("line")}, {"ferrule_group_size", kReplicas}};
  const ferrule::Executable step = client.compile(kStep, options);
  ferrule::ExecuteOptions here;
  here.device = device;
  for (int i = 0; i < kSteps; ++i) {
    std::vector<Buffer> results = step.execute({&weights, &inputs, &outputs}, here).results;
    weights = std::move(results[0]);
    loss = std::move(results[1]);
  }

  const Tensor line = weights.read();
  const float slope = line.elements<float>()[0], offset = line.elements<float>()[1];
  std::printf("device %d: y = %.3f x %+.3f, loss %.3f\n", device, slope, offset,
              loss.read().elements<float>()[0]);
  return std::abs(slope - 3) < 1e-3 && std::abs(offset + 1) < 1e-3;
}

}  // namespace

int main(int argc, char** argv) try {
  const bool mpi = argc > 1 && std::string_view(argv[1]) == "--mpi";
  const char* processes = mpi ? std::getenv("PMI_SIZE") : nullptr;
  ferrule::ClientOptions options;
  options.options = {{"mpi", int64_t{mpi}},
                     {"device_count", kReplicas / (processes ? std::stoi(processes) : 1)}};
  const Client client(options);

  std::vector<std::future<bool>> replicas;
  for (const ferrule::DeviceInfo& device : client.devices()) {
    if (device.addressable) replicas.push_back(std::async(std::launch::async, train, client, device.id));
  }
  bool found = true;
  for (std::future<bool>& replica : replicas) found &= replica.get();
  return found ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

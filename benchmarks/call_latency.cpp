// Times a warm call of a tiny model through Ferrule's plugin and through another, in alternating rounds.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "ferrule/ferrule.h"

namespace {

using ferrule::Model;
using ferrule::Tensor;

constexpr int kRounds = 31;
constexpr int kCallsInRound = 2000;

constexpr std::string_view kPerceptron = R"(
func.func @main(%x: tensor<1x16xf32>) -> tensor<1x4xf32> {
  %first = stablehlo.constant dense<FIRST> : tensor<16x32xf32>
  %second = stablehlo.constant dense<SECOND> : tensor<32x4xf32>
  %0 = stablehlo.dot_general %x, %first, contracting_dims = [1] x [0]
      : (tensor<1x16xf32>, tensor<16x32xf32>) -> tensor<1x32xf32>
  %1 = stablehlo.tanh %0 : tensor<1x32xf32>
  %2 = stablehlo.dot_general %1, %second, contracting_dims = [1] x [0]
      : (tensor<1x32xf32>, tensor<32x4xf32>) -> tensor<1x4xf32>
  return %2 : tensor<1x4xf32>
})";

std::string random_matrix(int rows, int columns, std::mt19937& random) {
  std::normal_distribution<float> weight(0, 0.25);
  std::string text = "[";
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column)
      text += (column > 0 ? ", " : row > 0 ? "], [" : "[") + std::to_string(weight(random));
  }
  return text + "]]";
}

Model load(const std::string& plugin) {
  std::mt19937 random(0);
  std::string text(kPerceptron);
  text.replace(text.find("FIRST"), 5, random_matrix(16, 32, random));
  text.replace(text.find("SECOND"), 6, random_matrix(32, 4, random));
  return Model::from_bytes(std::as_bytes(std::span(text)), {.plugin = plugin});
}

double microseconds_per_call(const Model& model, const Tensor& input) {
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < kCallsInRound; ++call) model(input);
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
         kCallsInRound;
}

/// Prints a line, and returns the median.
double summarise(const char* name, std::vector<double> times) {
  std::ranges::sort(times);
  const double median = times[times.size() / 2];
  std::printf("%-8s %7.2f us a call (rounds from %.2f to %.2f)\n", name, median, times.front(), times.back());
  return median;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: call_latency OTHER_PLUGIN");
  const Model ours = load(""), theirs = load(argv[1]);
  Tensor input({ferrule::ElementType::F32, {1, 16}});
  std::ranges::fill(input.elements<float>(), 0.5F);

  const Tensor a = ours(input).as_tensor(), b = theirs(input).as_tensor();
  const auto is_close = [](float x, float y) { return std::abs(x - y) <= 1e-5; };
  if (!std::ranges::equal(a.elements<float>(), b.elements<float>(), is_close))
    throw std::runtime_error("the plugins' results differ");

  std::vector<double> our_times, their_times;
  for (int round = 0; round < kRounds; ++round) {
    our_times.push_back(microseconds_per_call(ours, input));
    their_times.push_back(microseconds_per_call(theirs, input));
  }
  const double our_median = summarise("Ferrule", our_times);
  std::printf("ratio    %7.2f\n", our_median / summarise("other", their_times));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

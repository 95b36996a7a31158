// Generates token ids greedily, from a package that export_language_model.py writes:
//
//   generate PACKAGE COUNT PROMPT_ID...
#include <ferrule/ferrule.h>

#include <algorithm>
#include <bit>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

namespace {

using ferrule::ElementType;
using ferrule::Tensor;

/// Puts the tokens in the model's cache from `position` on, and returns the likeliest next one.
int64_t feed(const ferrule::Model& model, const std::vector<int64_t>& tokens, int64_t position) {
  const int64_t count = std::ssize(tokens);
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), position);
  const Tensor logits = model(Tensor::view({ElementType::I64, {1, count}}, tokens.data()),
                              Tensor::view({ElementType::I64, {count}}, positions.data()))
                            .as_tensor();
  const auto likeliest = [](auto scores, auto to_float) {
    return std::ranges::max_element(scores, {}, to_float) - scores.begin();
  };
  if (logits.type().element != ElementType::BF16) return likeliest(logits.elements<float>(), std::identity());
  return likeliest(logits.elements<uint16_t>(),
                   [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "usage: generate PACKAGE COUNT PROMPT_ID...\n";
    return 2;
  }
  const ferrule::Model model = ferrule::Model::load(argv[1]);
  std::vector<int64_t> tokens;
  for (int i = 3; i < argc; ++i) tokens.push_back(std::stoll(argv[i]));

  int64_t position = 0;
  for (int left = std::stoi(argv[2]); left > 0; --left) {
    const int64_t next = feed(model, tokens, position);
    position += std::ssize(tokens);
    tokens = {next};
    std::cout << next << (left > 1 ? ' ' : '\n') << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

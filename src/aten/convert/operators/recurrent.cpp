// Recurrent networks: one product for the inputs of all steps, then a loop.
#include "aten/convert/functions.h"

namespace ferrule::aten::converters {
namespace {

/// Gives the next state from the last one, and the linear maps of the input and of the hidden state.
using Cell = Arrays (*)(Array input, Array hidden, const Arrays& state);

Arrays gates(Array x, int64_t count, Array state) {
  const int64_t width = state.size(1);
  require(x.dims() == Dims{state.size(0), count * width}, "the weights do not suit the state");
  Arrays parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(slice(x, 1, i * width, width));
  return parts;
}

Arrays lstm(Array input, Array hidden, const Arrays& state) {
  require(state.size() == 2 && input.dims() == hidden.dims(),
          "expected a hidden state and a cell state for each input");
  const Arrays gate = gates(input + hidden, 4, state[1]);
  const Array cell = sigmoid(gate[1]) * state[1] + sigmoid(gate[0]) * tanh(gate[2]);
  return {sigmoid(gate[3]) * tanh(cell), cell};
}

Arrays gru(Array input, Array hidden, const Arrays& state) {
  const Arrays x = gates(input, 3, state[0]);
  const Arrays h = gates(hidden, 3, state[0]);
  const Array candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {(state[0] - candidate) * sigmoid(x[1] + h[1]) + candidate};
}

template <bool is_relu>
Arrays plain(Array input, Array hidden, const Arrays& state) {
  const Array total = gates(input, 1, state[0])[0] + hidden;
  return {is_relu ? maximum(total, 0) : tanh(total)};
}

Arrays states_of(const Item& given) { return given.is_list() ? given.tensors() : Arrays{given.tensor()}; }

template <Cell cell>
Item single_step(const Call& c) {
  const Arrays state = states_of(c["hx"]);
  const Arrays next = cell(linear(c.self(), c.tensor("w_ih"), c["b_ih"].optional_tensor()),
                           linear(state.at(0), c.tensor("w_hh"), c["b_hh"].optional_tensor()), state);
  return next.size() == 1 ? Item(next[0]) : Item(next);
}

/// Runs one direction of a layer over [steps, batch, features]. Returns the outputs, then the last state.
/// `parameters` are w_ih and w_hh, then b_ih and b_hh if it has biases, then a projection if it has one.
Arrays run_layer(Cell cell, Array x, const Arrays& state, const Arrays& parameters, bool is_reversed) {
  ArrayScope& scope = x.scope();
  const int64_t steps = x.size(0);
  const bool has_biases = parameters.size() >= 4;
  const bool projects = parameters.size() % 2 == 1;
  Arrays carried{scope.integer(I64, 0), scope.full(x.element(), join({steps}, state[0].dims()), 0)};
  carried.insert(carried.end(), state.begin(), state.end());
  Arrays invariants = parameters;
  invariants[0] = linear(x, parameters[0], has_biases ? parameters[2] : Array());
  const Arrays results = while_loop(
      scope, carried, invariants, [&](ArrayScope&, const Arrays& values) { return values[0] < steps; },
      [&](ArrayScope&, const Arrays& values) {
        const Array step = is_reversed ? steps - 1 - values[0] : values[0];
        const Arrays last(values.begin() + 2, values.begin() + std::ssize(carried));
        const std::span fixed = std::span(values).subspan(carried.size());
        Arrays next =
            cell(slab(fixed[0], 0, step), linear(last[0], fixed[1], has_biases ? fixed[3] : Array()), last);
        if (projects) next[0] = linear(next[0], fixed.back(), {});
        next.insert(next.begin(), {values[0] + 1, with_slab(values[1], 0, step, next[0])});
        return next;
      });
  return {results.begin() + 1, results.end()};
}

template <Cell cell>
Item network(const Call& c) {
  require(!c["train"].flag() || c["dropout"].real() == 0, "it draws random numbers");
  const bool is_batch_first = c["batch_first"].flag();
  const int64_t directions = c["bidirectional"].flag() ? 2 : 1;
  const int64_t count = product({c["num_layers"].integer(), directions});
  const Arrays parameters = c["params"].tensors();
  const Arrays initial = states_of(c["hx"]);
  require(c.self().rank() == 3 && c.self().count() > 0 && count > 0 && !initial.empty(),
          "expected sequences that are not empty, layers and a state");
  const int64_t each = std::ssize(parameters) / count;
  require(each * count == std::ssize(parameters) && each / 2 == (c["has_biases"].flag() ? 2 : 1),
          "it has a wrong number of parameters");
  Array x = is_batch_first ? move_axis(c.self(), 1, 0) : c.self();
  std::vector<Arrays> finals(initial.size());
  Arrays outputs;
  for (int64_t i = 0; i < count; ++i) {
    Arrays state;
    for (const Array all : initial) {
      require(all.rank() == 3 && all.size(0) == count, "expected a state for each layer and direction");
      state.push_back(squeeze(slice(all, 0, i, 1), 0));
    }
    const Arrays results =
        run_layer(cell, x, state, {parameters.begin() + i * each, parameters.begin() + (i + 1) * each},
                  !outputs.empty());
    for (size_t j = 0; j < finals.size(); ++j) finals[j].push_back(results[j + 1]);
    outputs.push_back(results[0]);
    if (std::ssize(outputs) == directions) x = concatenate(std::exchange(outputs, {}), 2);
  }
  Arrays results{is_batch_first ? in_order(move_axis(x, 0, 1), {1, 0, 2}) : x};
  for (const Arrays& layers : finals) results.push_back(stack(layers, 0));
  return results;
}

constexpr unsigned kTraits = kHeavy | kFloat;
constexpr std::string_view kNetwork =
    "input hx params has_biases num_layers dropout train bidirectional batch_first";
constexpr std::string_view kCell = "input hx w_ih w_hh b_ih? b_hh?";

constexpr Row kRows[] = {
    {"lstm.input", kNetwork, kTraits, network<lstm>},
    {"gru.input", kNetwork, kTraits, network<gru>},
    {"rnn_tanh.input", kNetwork, kTraits, network<plain<false>>},
    {"rnn_relu.input", kNetwork, kTraits, network<plain<true>>},
    {"lstm_cell", kCell, kTraits, single_step<lstm>},
    {"gru_cell", kCell, kTraits, single_step<gru>},
    {"rnn_tanh_cell", kCell, kTraits, single_step<plain<false>>},
    {"rnn_relu_cell", kCell, kTraits, single_step<plain<true>>},
};

}  // namespace

ConverterRows recurrent_rows() { return kRows; }

}  // namespace ferrule::aten::converters

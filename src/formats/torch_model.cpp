#include "formats/torch_model.h"

#include <algorithm>

#include "base/error.h"
#include "values/signatures.h"

namespace ferrule::formats {
namespace {

/// Lays tensors out in blobs. Those that overlap in memory share one, and so still do once they are loaded.
class BlobWriter {
 public:
  explicit BlobWriter(std::vector<Tensor> tensors) : tensors_(std::move(tensors)), places_(tensors_.size()) {
    Dims by_address = sequence(0, std::ssize(tensors_));
    std::ranges::stable_sort(by_address, {}, [&](int64_t i) { return tensors_[i].data(); });
    for (int64_t i : by_address) {
      const Bytes bytes = Bytes::of(tensors_[i]);
      const char* start = bytes.view.data();
      if (runs_.empty() || start >= runs_.back().view.data() + runs_.back().view.size())
        runs_.push_back(bytes);
      std::string_view& run = runs_.back().view;
      const size_t offset = bytes.view.empty() ? 0 : start - run.data();
      run = {run.begin(), run.begin() + std::max(run.size(), offset + bytes.view.size())};
      places_[i] = {runs_.size() - 1, offset};
    }
    numbers_.assign(runs_.size(), -1);
  }

  /// Blobs are numbered as they are first described, so that addresses do not decide their order.
  Json::Object describe(size_t position, std::vector<Bytes>& blobs) {
    const auto [run, offset] = places_[position];
    if (numbers_[run] < 0) {
      numbers_[run] = std::ssize(blobs);
      blobs.push_back(runs_[run]);
    }
    const Type& type = tensors_[position].type();
    return {{"blob", numbers_[run]},
            {"offset", offset},
            {"dtype", std::string(dtype_name(type.element))},
            {"shape", Json::array_of(type.dims)}};
  }

 private:
  std::vector<Tensor> tensors_;
  std::vector<Bytes> runs_;
  std::vector<std::pair<size_t, size_t>> places_;
  Dims numbers_;
};

Tensor read_tensor(const Json& json, const std::vector<Bytes>& blobs) {
  const auto blob = static_cast<size_t>(json["blob"].integer());
  if (blob >= blobs.size()) fail(Code::DataLoss, "the package lacks blob ", blob);
  const Type type{values::element_from_json(json["dtype"]), json["shape"].integers()};
  return blobs[blob].part(json["offset"].integer(), type.bytes(), "a weight").as_tensor(type);
}

aten::Strided read_weight(const Json& json, const aten::Weight& weight, const std::vector<Bytes>& blobs) {
  aten::Strided data{read_tensor(json, blobs), json["order"].integers()};
  const Type& type = data.memory.type();
  const aten::Type& known = weight.type;
  if (!std::ranges::is_permutation(data.order, sequence(0, type.rank())) ||
      known.element.value_or(type.element) != type.element ||
      (known.dims && known.dims->size() != type.dims.size()))
    fail(Code::InvalidArgument, "the data of the weight ", weight.name, " does not fit its type");
  return data;
}

/// Of all the operators that exist, only those that the options may name need to be remembered.
Json named_ops(const aten::Surroundings& surroundings, const aten::PartitionOptions& options) {
  Json::Array ops;
  for (const std::string& op : surroundings.ops) {
    const auto is_named = [&](const std::string& name) { return op.find(name) != std::string::npos; };
    if (std::ranges::any_of(options.fallback_ops, is_named)) ops.emplace_back(op);
  }
  return ops;
}

}  // namespace

Saved store(const TorchModel& model, const aten::PartitionOptions& options) {
  const std::vector<aten::Strided>& weights = model.weights;
  std::vector<Tensor> tensors;
  for (const aten::Strided& weight : weights) tensors.push_back(weight.memory);
  for (const Tensor& buffer : model.state) tensors.push_back(sparse_copy(buffer));
  BlobWriter writer(std::move(tensors));

  Saved saved{"aten"};
  Json::Array stored_weights;
  for (size_t i = 0; i < weights.size(); ++i) {
    Json::Object members = writer.describe(i, saved.blobs);
    members.emplace_back("order", Json::array_of(weights[i].order));
    stored_weights.emplace_back(std::move(members));
  }
  Json::Array state;
  for (size_t i = 0; i < model.state.size(); ++i)
    state.emplace_back(writer.describe(weights.size() + i, saved.blobs));
  Json::Array modules;
  for (const auto& [path, name] : model.surroundings.modules) modules.emplace_back(Json::Array{path, name});

  saved.program = Json::Object{{"options", to_json(options)},
                               {"weights", std::move(stored_weights)},
                               {"state", std::move(state)},
                               {"writes", Json::array_of(model.writes)},
                               {"ops", named_ops(model.surroundings, options)},
                               {"modules", std::move(modules)},
                               {"graph", to_json(model.program)}};
  return saved;
}

StoredTorchModel restore_torch(const Saved& saved, std::vector<Signature> signatures) {
  const Json& json = saved.program;
  TorchModel model{.program = aten::program_from_json(json["graph"]),
                   .signatures = std::move(signatures),
                   .writes = json["writes"].integers()};
  for (const aten::Weight& weight : model.program.weights)
    model.weights.push_back(read_weight(json["weights"].at(model.weights.size()), weight, saved.blobs));
  for (const Json& buffer : json["state"].array())
    model.state.push_back(sparse_copy(read_tensor(buffer, saved.blobs)));
  for (const Json& op : json["ops"].array()) model.surroundings.ops.push_back(op.text());
  for (const Json& module : json["modules"].array())
    model.surroundings.modules.emplace_back(module.at(0).text(), module.at(1).text());
  return {std::move(model), aten::partition_options_from_json(json["options"])};
}

}  // namespace ferrule::formats

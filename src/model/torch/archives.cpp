// Reads the archives of `torch.export.save` and `torch.jit.save`.
#include <strings.h>

#include <algorithm>
#include <map>

#include "aten/convert.h"
#include "aten/exported.h"
#include "base/error.h"
#include "model/strided.h"
#include "model/torch/exported_signature.h"
#include "model/torch/torch.h"

namespace ferrule::model {
namespace {

using aten::Opcode;

/// A tree takes many times the room of its text.
constexpr uint64_t kMostJsonBytes = uint64_t{1} << 30;

/// Null where there is no such entry.
Json read_json(const ZipReader& zip, const std::string& name) {
  const ZipReader::Entry* entry = zip.find(name);
  if (!entry) return {};
  if (entry->size > kMostJsonBytes)
    fail(Code::ResourceExhausted, name, " is larger than the limit of ", kMostJsonBytes, " bytes");
  return Json::parse(ZipReader::read(*entry).view);
}

std::string program_name(const ZipReader& zip, const std::string& folder) {
  const std::string models = folder + "models/";
  if (zip.find(models + "model.json")) return "model";
  for (const ZipReader::Entry& entry : zip.entries()) {
    if (entry.name.starts_with(models) && entry.name.ends_with(".json"))
      return entry.name.substr(models.size(), entry.name.size() - models.size() - 5);
  }
  fail(Code::Unimplemented,
       "the archive holds no exported program, and Ferrule runs no code that AOTInductor ",
       "compiled; write it with torch.export.save");
}

/// Reads each file once, so that tied weights stay tied.
class WeightReader {
 public:
  WeightReader(const ZipReader& zip, std::string folder, int64_t max_bytes)
      : zip_(zip), folder_(std::move(folder)), allowance_(max_bytes) {}

  aten::Strided read(const aten::Weight& weight, const aten::Exported::Storage& storage) {
    const aten::Type& known = weight.type;
    const ZipReader::Entry* entry = zip_.find(folder_ + storage.file);
    if (!entry) fail(Code::DataLoss, "the archive lacks ", storage.file, ", which holds ", weight.name);
    if (!known.element || !known.dims || known.dims->size() != storage.strides.size())
      fail(Code::InvalidArgument, "the weight ", weight.name, " has no complete type");
    const auto [file, is_new] = files_.try_emplace(storage.file);
    if (is_new) file->second = ZipReader::read(*entry);

    const Dims order = known.order.value_or(sequence(0, std::ssize(*known.dims)));
    const Type type{*known.element, pick(*known.dims, order)};
    // A stride of zero makes a large weight of a small file.
    if (type.bytes() > allowance_)
      fail(Code::ResourceExhausted, "the weight ", weight.name, " is past the size limit");
    allowance_ -= type.bytes();
    return {gather(file->second, type, pick(storage.strides, order), storage.offset), order};
  }

 private:
  const ZipReader& zip_;
  std::string folder_;
  int64_t allowance_;
  std::map<std::string, Bytes> files_;
};

/// Gives the method the convention of a TorchModel.
///
/// Export keeps in-place operators as the model wrote them. A parameter or buffer that they reach is cloned
/// first and written back last, which leaves the partitioner a pure function that it can compile whole.
class MethodRewriter {
 public:
  MethodRewriter(const aten::Exported& exported, TorchModel& model)
      : exported_(exported),
        model_(model),
        old_(exported.program.methods.at(0).body),
        values_(old_.value_count(), -1) {}

  aten::Region rewrite() {
    find_writes();
    add_parameters();
    for (aten::Op op : old_.ops()) {
      if (op.opcode == Opcode::Weight && clones_.contains(op.attributes.index)) {
        values_[op.result()] = clones_[op.attributes.index];
        continue;
      }
      const aten::Values results = op.results;
      for (aten::Value& operand : op.operands) operand = values_[operand];
      const aten::Op& added = new_.append(std::move(op), old_.types(results));
      for (size_t i = 0; i < results.size(); ++i) values_[results[i]] = added.results[i];
    }
    aten::Values results;
    for (aten::Value result : old_.results()) results.push_back(values_[result]);
    results.insert(results.end(), final_values_.begin(), final_values_.end());
    new_.set_results(std::move(results));
    return std::move(new_);
  }

 private:
  static bool is_in_place(const aten::Op& op) {
    if (op.opcode != Opcode::Call || op.operands.empty()) return false;
    if (op.attributes.aliasing) return contains(op.attributes.aliasing->written, 0);
    const std::string_view name =
        std::string_view(op.attributes.name).substr(0, op.attributes.name.find('.'));
    return name.ends_with('_') && (!name.ends_with("__") || name.starts_with("aten::__i"));
  }

  void find_writes() {
    aten::Values roots(old_.value_count());
    for (aten::Value value = 0; value < old_.value_count(); ++value) roots[value] = value;
    is_written_.resize(roots.size());
    for (const aten::Op& op : old_.ops()) {
      if (op.operands.empty() || (op.opcode != Opcode::Call && op.opcode != Opcode::Unpack)) continue;
      const aten::OperatorInfo* info = aten::find_operator(op.attributes.name);
      const aten::Value root = roots[op.operands[0]];
      if (is_in_place(op)) is_written_[root] = true;
      if (is_in_place(op) || op.opcode == Opcode::Unpack || (info && info->may_alias_self)) {
        for (aten::Value result : op.results) roots[result] = root;
      }
    }
  }

  void add_parameters() {
    const size_t input_count = exported_.inputs.size();
    const aten::Values& parameters = old_.parameters();
    if (parameters.size() !=
        input_count + std::ranges::count(exported_.mutations, true, &aten::Exported::Mutation::is_weight))
      fail(Code::InvalidArgument, "the program's parameters are not its inputs");
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (i >= input_count || !exported_.inputs[i].fixed)
        values_[parameters[i]] = new_.add_parameter(old_.type(parameters[i]));
    }
    // As parameters come first, the value of each is its position.
    size_t next_state = input_count;
    for (const aten::Exported::Mutation& mutation : exported_.mutations) {
      if (mutation.is_weight) add_state(mutation.index);
      model_.writes.push_back(values_[parameters.at(mutation.is_weight ? next_state++ : mutation.index)]);
    }
    for (const aten::Op& op : old_.ops()) {
      if (op.opcode != Opcode::Weight || !is_written_[op.result()] || clones_.contains(op.attributes.index) ||
          is_shared(op.attributes.index))
        continue;
      add_state(op.attributes.index);
      clones_[op.attributes.index] = new_.add_parameter(row_major_type(old_.type(op.result())));
    }

    for (auto& [index, value] : clones_) value = clone_to_write_back(value);
    for (size_t i = 0; i < input_count; ++i) {
      aten::Value& value = values_[parameters[i]];
      if (const std::optional<aten::Literal>& fixed = exported_.inputs[i].fixed) {
        value = new_.append({.opcode = Opcode::Constant, .attributes = {.literal = *fixed}},
                            {old_.type(parameters[i])})
                    .result();
      } else if (is_written_[parameters[i]] && new_.type(value).kind == aten::Type::Kind::Tensor) {
        value = clone_to_write_back(value);
      }
    }
  }

  static aten::Type row_major_type(aten::Type type) {
    type.order.reset();
    return type;
  }

  /// A write to such a weight must show in the others, so it stays in place.
  bool is_shared(int64_t index) const {
    const std::vector<aten::Weight>& weights = exported_.program.weights;
    return weights[index].storage >= 0 &&
           std::ranges::count(weights, weights[index].storage, &aten::Weight::storage) > 1;
  }

  void add_state(int64_t index) {
    const aten::Strided& weight = model_.weights.at(index);
    const Tensor dense = row_major(weight.memory, weight.order);
    model_.state.emplace_back(dense.type(), dense.data());
  }

  aten::Value clone_to_write_back(aten::Value parameter) {
    aten::Op clone{
        .opcode = Opcode::Call,
        .operands = {parameter},
        .attributes = {.name = "aten::clone", .argument_names = {"self"}, .aliasing = aten::Aliasing{}}};
    model_.writes.push_back(parameter);
    return final_values_.emplace_back(new_.append(std::move(clone), {new_.type(parameter)}).result());
  }

  const aten::Exported& exported_;
  TorchModel& model_;
  const aten::Region& old_;
  aten::Region new_;
  /// For each old value.
  aten::Values values_;
  std::vector<bool> is_written_;
  /// By weight.
  std::map<int64_t, aten::Value> clones_;
  aten::Values final_values_;
};

}  // namespace

TorchModel read_pt2(const ZipReader& zip, const std::string& folder, int64_t max_bytes) {
  const auto text_of = [&](const char* name) {
    const ZipReader::Entry* entry = zip.find(folder + name);
    return entry && entry->size < 100 ? std::string(ZipReader::read(*entry).view) : "";
  };
  if (const std::string version = text_of("archive_version"); version != "0")
    fail(Code::Unimplemented, "the archive has format version ", Json(version).dump(),
         ", which is newer than the 0 that Ferrule reads");
  if (text_of("byteorder") == "big")
    fail(Code::Unimplemented, "the archive was written on a big-endian machine");

  const std::string name = program_name(zip, folder);
  if (zip.find(cat(folder, "data/weights/", name, ".pt")))
    fail(Code::Unimplemented, "the archive's weights are pickled; export it again with PyTorch 2.9 or later");
  const Json json = read_json(zip, cat(folder, "models/", name, ".json"));
  const aten::Exported exported =
      aten::read_exported(json, read_json(zip, cat(folder, "data/weights/", name, "_weights_config.json")),
                          read_json(zip, cat(folder, "data/constants/", name, "_constants_config.json")));
  std::vector<std::string> guards;
  if (const Json* code = json.find("guards_code")) {
    for (const Json& guard : code->array()) guards.push_back(guard.text());
  }

  TorchModel model{.program = {.weights = exported.program.weights},
                   .signatures = {signature_of(exported, guards)}};
  WeightReader reader(zip, folder, max_bytes);
  for (size_t i = 0; i < exported.program.weights.size(); ++i)
    model.weights.push_back(reader.read(exported.program.weights[i], exported.storages[i]));
  model.program.methods.push_back({"forward", MethodRewriter(exported, model).rewrite()});
  return model;
}

TorchModel read_torchscript(const Bytes& file, const ZipReader& zip, const std::string& folder,
                            bool is_trusted) {
  for (const ZipReader::Entry& entry : zip.entries()) {
    // libtorch finds entries whatever their case, so every one that could hold source is searched.
    const bool is_source =
        entry.name.size() > 3 && strcasecmp(entry.name.c_str() + entry.name.size() - 3, ".py") == 0;
    if (!is_trusted && is_source &&
        ZipReader::read(entry).view.find("__setstate__") != std::string_view::npos) {
      fail(Code::PermissionDenied, entry.name.substr(std::min(folder.size(), entry.name.size())),
           " defines __setstate__, which would run while the model loads; load it as trusted to allow that");
    }
  }
  const std::shared_ptr<const Script> script = load_fallback().load_script(file.view);
  return {.program = script->program(),
          .surroundings = script->surroundings(),
          .signatures = script->signatures(),
          .script = script};
}

}  // namespace ferrule::model

#include "engine/torch/whole_method.h"

#include <algorithm>

#include "base/stack.h"
#include "engine/torch/walk.h"

namespace ferrule::engine {
namespace {

using aten::Opcode;

void require_no_fallbacks(const aten::Method& method, const partition::Report& report) {
  if (std::ranges::all_of(method.body.ops(), [](const aten::Op& op) { return runs_alone(op); })) return;
  std::string lines;
  bool is_inside = false;
  for (const partition::Report::Segment& segment : report.segments) {
    if (segment.parent < 0) is_inside = segment.region == method.name;
    for (const partition::Report::Op& op : segment.ops) {
      if (is_inside && op.is_counted && !op.reason.empty())
        lines += cat("\n  ", op.name, op.location.empty() ? "" : " at ", op.location, ": ", op.reason);
    }
  }
  fail(Code::Unimplemented, "a C library cannot hold operators that fall back to PyTorch:", lines);
}

std::string key_text(const aten::Region& body, aten::Value key, size_t position) {
  const aten::Op* constant = body.producer(key, Opcode::Constant);
  const auto* text = constant ? std::get_if<std::string>(&constant->attributes.literal.value) : nullptr;
  return text ? to_string(Value(*text)) : cat(position);
}

/// Appends what is inside the containers that the method makes.
void unpack(const aten::Region& body, aten::Value value, const std::pair<size_t, std::string>& place,
            aten::Values& values, WholeMethod& whole) {
  check_stack();
  const aten::Op* op = body.producer(value);
  const bool is_dict = op && op->opcode == Opcode::MakeDict;
  if (!op || (!is_dict && op->opcode != Opcode::MakeList && op->opcode != Opcode::MakeTuple)) {
    values.push_back(value);
    whole.result_places.push_back(place);
    return;
  }
  for (size_t i = is_dict; i < op->operands.size(); i += 1 + is_dict) {
    const std::string key = is_dict ? key_text(body, op->operands[i - 1], i / 2) : cat(i);
    unpack(body, op->operands[i], {place.first, cat(place.second, '[', key, ']')}, values, whole);
  }
}

}  // namespace

WholeMethod whole_method(const CompiledSegments& segments, size_t method, ArgumentLeaves parameters,
                         const Dims& writes) {
  require_no_fallbacks(segments.program().methods[method], segments.report());
  const aten::Region& body = segments.program().methods[method].body;
  aten::Region flat;
  aten::Values renamed(body.value_count());
  for (const aten::Value parameter : body.parameters())
    renamed[parameter] = flat.add_parameter(body.type(parameter));
  for (const aten::Op& op : body.ops()) {
    aten::Op copy = op;
    // Converters know no dicts, and these are only returned.
    if (op.opcode == Opcode::MakeDict) copy.opcode = Opcode::MakeTuple;
    for (aten::Value& operand : copy.operands) operand = renamed[operand];
    const aten::Values& made = flat.append(std::move(copy), body.types(op.results)).results;
    for (size_t i = 0; i < made.size(); ++i) renamed[op.results[i]] = made[i];
  }

  WholeMethod whole;
  aten::Values results;
  const size_t count = body.results().size() - writes.size();
  for (size_t i = 0; i < count; ++i) unpack(body, body.results()[i], {i, ""}, results, whole);
  results.insert(results.end(), body.results().begin() + count, body.results().end());
  for (aten::Value& result : results) result = renamed[result];
  flat.set_results(std::move(results));

  std::vector<aten::Datum> data;
  for (const Value* parameter : parameters) data.push_back(datum_of(*parameter));
  for (const int64_t position : writes)
    whole.writes.push_back(std::ssize(aten::leaves_of(std::span(data).first(position))));
  whole.program = segments.convert(flat, data);
  return whole;
}

}  // namespace ferrule::engine

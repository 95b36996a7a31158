#include <cctype>
#include <cstring>

#include "mock_cuda/ptx.h"

namespace mock::ptx {
namespace {

/// What the driver allows a kernel.
constexpr size_t kMostParameters = 4095;
constexpr uint64_t kMostSharedBytes = 48 << 10;

std::vector<std::string> tokens_of(const char* text) {
  const auto is_in_word = [](char c) { return c != 0 && (std::isalnum(c) != 0 || std::strchr("_.%$-", c)); };
  std::vector<std::string> tokens;
  for (const char* at = text; *at != 0;) {
    const char* start = at++;
    if (start[0] == '/' && start[1] == '/') {
      at = strchrnul(at, '\n');
    } else if (std::isspace(*start) == 0) {
      while (is_in_word(*start) && is_in_word(*at)) ++at;
      tokens.emplace_back(start, at);
    }
  }
  return tokens;
}

bool is_number(const std::string& word) { return std::isdigit(word[0]) != 0 || word[0] == '-'; }

/// A float gives its bits.
uint64_t number_in(const std::string& word) {
  const bool is_float = word.size() > 2 && word[0] == '0' && std::strchr("fFdD", word[1]);
  return is_float ? std::stoull(word.substr(2), nullptr, 16) : std::stoull(word, nullptr, 0);
}

Op op_named(const std::string& name) {
  static const auto& ops = *new std::map<std::string, Op>{
#define X(id, name) {#name, Op::id},
      MOCK_PTX_OPS(X)
#undef X
          {"barrier", Op::Barrier},
      {"cas", Op::Move}};
  const auto found = ops.find(name);
  if (found == ops.end()) throw Fault("the instruction " + name + " is not interpreted");
  return found->second;
}

Type type_named(const std::string& word) {
  if (word == "pred") return {Type::Unsigned, 1};
  if (word == "bf16") return {Type::Brain, 16};
  if (word.size() < 2 || !std::strchr("bsuf", word[0]) || std::isdigit(word[1]) == 0) return {};
  return {word[0] == 'f'   ? Type::Float
          : word[0] == 's' ? Type::Signed
                           : Type::Unsigned,
          std::stoi(word.substr(1))};
}

/// All that its name says.
void decode(Instruction& instruction) {
  const std::string& name = instruction.name;
  instruction.op = op_named(name.substr(0, name.find('.')));
  for (size_t dot = name.find('.'); dot != std::string::npos;) {
    const size_t start = dot + 1;
    dot = name.find('.', start);
    const std::string& word = instruction.words.emplace_back(name.substr(start, dot - start));
    for (const char* unknown : {"approx", "full", "sat", "rz", "rm", "rp", "f16x2", "bf16x2", "f32x2"}) {
      if (word == unknown) throw Fault("the instruction " + name + " is not interpreted");
    }
    if (const Type type = type_named(word); type.kind != Type::None)
      (instruction.type.kind == Type::None ? instruction.type : instruction.source_type) = type;
    if (word == "param") instruction.space = Space::Parameter;
    if (word == "shared") instruction.space = Space::Shared;
    if (word == "local") instruction.space = Space::Local;
    if (word == "global" || word == "const") instruction.space = Space::Global;
  }
  if (instruction.op == Op::Atomic)
    instruction.update = op_named(instruction.words.end()[instruction.has("noftz") ? -3 : -2]);
  instruction.words.emplace_back();
  instruction.flushes = instruction.has("ftz");
  instruction.sets_carry = instruction.has("cc");
  instruction.takes_high_half = instruction.has("hi");
  instruction.keeps_nan = instruction.has("NaN");
}

class Parser {
 public:
  Parser(const char* text, Module& module) : module_(module), tokens_(tokens_of(text)) {}

  void run() {
    while (position_ < tokens_.size()) {
      const std::string& word = next();
      if (word == ".entry" || word == ".func") read_function();
      if (word == ".shared") throw Fault("shared memory outside a kernel is not interpreted");
      if (word == ".global" || word == ".const") read_variable(Space::Global);
    }
  }

 private:
  const std::string& next() { return tokens_.at(position_++); }

  bool take(const char* token) {
    const bool is_next = tokens_.at(position_) == token;
    position_ += is_next;
    return is_next;
  }

  void skip_statement() {
    while (!take(";")) next();
  }

  int register_named(const std::string& name) {
    return registers_.try_emplace(name, registers_.size()).first->second;
  }

  void read_variable(Space space) {
    const uint64_t alignment = take(".align") ? number_in(next()) : 1;
    const int width = type_named(next().substr(1)).bytes();
    const std::string& name = next();
    const uint64_t bytes = width * (take("[") ? number_in(next()) : 1);
    if (space == Space::Local) {
      function_.frame = register_named(name);
      function_.frame_bytes = bytes;
      function_.frame_alignment = alignment;
      return skip_statement();
    }
    const Address start = module_.variables[name] = reserve(bytes, space, alignment);
    if (space == Space::Shared) {
      function_.shared.push_back(start);
      shared_bytes_ += bytes;
      return skip_statement();
    }
    char* data = static_cast<char*>(std::memset(on_host(start, bytes), 0, bytes));
    while (!take(";")) {
      const std::string& word = next();
      if (!is_number(word)) continue;
      const uint64_t value = number_in(word);
      std::memcpy(data, &value, width);
      data += width;
    }
  }

  /// Each one's name is its last word.
  std::vector<int> read_parameters() {
    std::vector<int> list;
    for (bool has_more = take("(") && !take(")"); has_more;) {
      const std::string& word = next();
      has_more = !take(")");
      if (!has_more || take(",")) list.push_back(register_named(word));
    }
    return list;
  }

  Operand read_operand() {
    Operand operand{.is_negated = take("!")};
    if (take("{") || take("(")) {
      for (; !take("}") && !take(")"); take(",")) operand.items.push_back(read_operand());
    } else if (take("[")) {
      operand = read_operand();
      if (take("+")) operand.number += number_in(next());
      next();
    } else if (const std::string& word = next(); is_number(word)) {
      operand.number = number_in(word);
    } else if (module_.variables.contains(word)) {
      operand.number = module_.variables[word];
    } else {
      operand.name = word;
      operand.source = register_named(word);
    }
    return operand;
  }

  void read_instruction() {
    Instruction& instruction = function_.code.emplace_back();
    if (take("@")) instruction.guard = read_operand();
    instruction.name = next();
    decode(instruction);
    for (; !take(";"); take(",")) instruction.operands.push_back(read_operand());
  }

  void read_label() {
    const std::string& name = next();
    next();
    if (!take(".branchtargets")) {
      labels_[name] = function_.code.size();
      tables_[name] = {name};
      return;
    }
    for (; !take(";"); take(",")) tables_[name].push_back(next());
  }

  void read_body() {
    for (int depth = 1; depth > 0;) {
      if (take("{")) {
        ++depth;
      } else if (take("}")) {
        --depth;
      } else if (take(".shared")) {
        read_variable(Space::Shared);
      } else if (take(".local")) {
        read_variable(Space::Local);
      } else if (tokens_.at(position_)[0] == '.') {
        skip_statement();
      } else {
        tokens_.at(position_ + 1) == ":" ? read_label() : read_instruction();
      }
    }
    for (Instruction& instruction : function_.code) {
      if (instruction.op != Op::Branch && instruction.op != Op::BranchTable) continue;
      for (const std::string& label : tables_.at(instruction.operands.back().name))
        instruction.targets.push_back(labels_.at(label));
    }
  }

  void read_function() {
    function_ = {&module_};
    registers_ = {{"", Zero}, {"%tid.x", ThreadNumber}, {"%ctaid.x", BlockNumber}};
    shared_bytes_ = 0;
    function_.results = read_parameters();
    const std::string& name = function_.name = next();
    function_.parameters = read_parameters();
    while (!take("{")) {
      if (take(";")) return;
      if (next() == ".reqntid") function_.threads = number_in(next());
    }
    read_body();
    if (function_.parameters.size() > kMostParameters) throw Fault(name + " has too many parameters");
    if (shared_bytes_ > kMostSharedBytes) throw Fault(name + " has too much shared memory");
    function_.register_count = registers_.size();
    Function& kept = module_.functions[name];
    kept = std::move(function_);
  }

  Module& module_;
  const std::vector<std::string> tokens_;
  size_t position_ = 0;
  Function function_;
  uint64_t shared_bytes_ = 0;
  std::map<std::string, int> registers_;
  std::map<std::string, size_t> labels_;
  /// A plain label is a table of one.
  std::map<std::string, std::vector<std::string>> tables_;
};

}  // namespace

Module::Module(const char* text) { Parser(text, *this).run(); }

Module::~Module() {
  for (const auto& [name, start] : variables) release(start);
}

}  // namespace mock::ptx

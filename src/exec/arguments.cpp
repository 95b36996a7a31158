#include "exec/arguments.h"

#include <algorithm>

namespace ferrule::exec {

using runtime::Buffer;
using runtime::Storage;

void check_argument_count(const Program& program, size_t count) {
  if (count == program.parameters.size()) return;
  fail(Code::InvalidArgument, program.name, " takes ", program.parameters.size(), " arguments, but got ",
       count);
}

void check_argument(const Program& program, size_t position, const Type& type) {
  const Type& expected = program.parameters[position];
  // Hosts pass an empty array for their first token.
  if (type == expected || (expected.element == ElementType::Token && type.bytes() == 0)) return;
  fail(Code::InvalidArgument, "argument ", position, " of ", program.name, ": expected ", expected,
       ", found ", type);
}

std::vector<bool> check_arguments(const Program& program, std::span<Buffer* const> arguments,
                                  std::span<const int64_t> non_donatable) {
  check_argument_count(program, arguments.size());
  std::vector<bool> donated = program.donated;
  for (int64_t position : non_donatable) {
    if (position >= 0 && position < std::ssize(donated)) donated[position] = false;
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    check_argument(program, i, arguments[i]->type());
    if (arguments[i]->is_deleted()) {
      fail(Code::InvalidArgument, "argument ", i, " of ", program.name,
           ": the buffer has been deleted or donated");
    }
  }
  if (std::ranges::find(donated, true) == donated.end()) return donated;

  std::vector<std::pair<const Buffer*, size_t>> uses;
  for (size_t i = 0; i < arguments.size(); ++i) uses.emplace_back(arguments[i], i);
  std::ranges::sort(uses);
  for (size_t i = 1; i < uses.size(); ++i) {
    const size_t first = uses[i - 1].second;
    const size_t second = uses[i].second;
    if (uses[i - 1].first != uses[i].first || !(donated[first] || donated[second])) continue;
    fail(Code::InvalidArgument, "arguments ", first, " and ", second, " of ", program.name,
         " are the same buffer, which cannot be ",
         donated[first] && donated[second] ? "donated twice" : "both donated and read");
  }
  return donated;
}

Acquired acquire(const Program& program, std::span<Buffer* const> arguments, const std::vector<bool>& donated,
                 const runtime::EventPtr& until,
                 const std::function<std::shared_ptr<Storage>(int64_t)>& allocate, IfRead if_read) {
  const std::vector<int>& aliases = program.code.result_aliases;
  Acquired acquired;
  acquired.results.reserve(aliases.size());
  for (size_t i = 0; i < aliases.size(); ++i)
    acquired.results.push_back(aliases[i] >= 0 && donated[aliases[i]] ? nullptr
                                                                      : allocate(program.results[i].bytes()));

  std::vector<bool> writable(arguments.size());
  acquired.arguments.reserve(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!donated[i]) {
      acquired.arguments.push_back(arguments[i]->read(until));
      continue;
    }
    runtime::Donated donation = arguments[i]->donate();
    std::erase_if(donation.readers, [](const runtime::EventPtr& reader) { return reader->is_ready(); });
    writable[i] = donation.writable && (if_read == IfRead::Wait || donation.readers.empty());
    acquired.readers.insert(acquired.readers.end(), donation.readers.begin(), donation.readers.end());
    acquired.arguments.push_back(std::move(donation.contents));
  }
  for (size_t i = 0; i < aliases.size(); ++i) {
    if (acquired.results[i]) continue;
    acquired.results[i] =
        writable[aliases[i]] ? acquired.arguments[aliases[i]].storage : allocate(program.results[i].bytes());
  }
  return acquired;
}

void list_addresses(const Program& program, std::span<const runtime::Contents> arguments,
                    std::span<const std::shared_ptr<Storage>> results,
                    const std::function<void(void*, const void*, int64_t)>& copy,
                    std::vector<void*>& addresses) {
  for (const runtime::Contents& argument : arguments) addresses.push_back(argument.storage->data());
  for (size_t i = 0; i < results.size(); ++i) {
    void* result = results[i]->data();
    addresses.push_back(result);
    const int parameter = program.code.result_aliases[i];
    if (parameter < 0 || addresses[parameter] == result) continue;
    copy(result, addresses[parameter], program.results[i].bytes());
    addresses[parameter] = result;
  }
}

}  // namespace ferrule::exec

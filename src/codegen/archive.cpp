// References are followed from section to section, as a linker's --gc-sections does, but a member is taken
// whole. What its other sections refer to may be left out, and so becomes weak.
#include "codegen/archive.h"

#include <llvm/ObjCopy/CommonConfig.h>
#include <llvm/ObjCopy/ELF/ELFConfig.h>
#include <llvm/ObjCopy/ELF/ELFObjcopy.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Object/ELFObjectFile.h>

#include <algorithm>
#include <deque>
#include <set>
#include <unordered_map>

#include "base/error.h"

namespace ferrule::codegen {
namespace {

using llvm::object::SectionRef;
using llvm::object::SymbolRef;

void check(llvm::Error error) {
  if (error) fail(Code::DataLoss, "cannot link the library: ", llvm::toString(std::move(error)));
}

template <typename T>
T checked(llvm::Expected<T> expected) {
  if (!expected) check(expected.takeError());
  return std::move(*expected);
}

bool has_flag(const SymbolRef& symbol, SymbolRef::Flags flag) {
  return (checked(symbol.getFlags()) & flag) != 0;
}

bool is_exported(const SymbolRef& symbol) {
  return has_flag(symbol, SymbolRef::SF_Global) && !has_flag(symbol, SymbolRef::SF_Undefined);
}

void add_name(llvm::objcopy::NameMatcher& matcher, llvm::StringRef name) {
  check(matcher.addMatcher(llvm::objcopy::NameOrPattern::create(name, llvm::objcopy::MatchStyle::Literal,
                                                                [](llvm::Error error) { return error; })));
}

class Linker {
 public:
  void add(llvm::MemoryBufferRef bytes, const std::string& scope) {
    Member& member =
        members_.emplace_back(checked(llvm::object::ObjectFile::createELFObjectFile(bytes)), scope);
    for (const SymbolRef& symbol : member.file->symbols()) {
      if (is_exported(symbol))
        symbols_[scope + checked(symbol.getName()).str()].definers.emplace_back(&member, symbol);
    }
  }

  void keep(const std::string& name) {
    need(name);
    while (!waiting_.empty()) {
      const auto [member, section] = waiting_.back();
      waiting_.pop_back();
      follow(*member, section);
    }
  }

  std::string write(const std::map<std::string, std::string>& exports, const std::string& prefix) const {
    std::deque<std::string> texts;
    std::vector<llvm::NewArchiveMember> written;
    for (const Member& member : members_) {
      if (!member.is_taken) continue;
      const std::string& bytes = texts.emplace_back(renamed(member, exports, prefix));
      written.emplace_back(llvm::MemoryBufferRef(bytes, texts.emplace_back(cat(written.size(), ".o"))));
    }
    return checked(llvm::writeArchiveToBuffer(written, llvm::SymtabWritingMode::NormalSymtab,
                                              llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                              /*Thin=*/false))
        ->getBuffer()
        .str();
  }

 private:
  struct Member {
    std::unique_ptr<llvm::object::ObjectFile> file;
    std::string scope;
    bool is_taken = false;
    /// By the section that they belong to.
    std::map<SectionRef, SectionRef> relocations;
    std::set<SectionRef> reached;
  };

  struct Symbol {
    std::vector<std::pair<Member*, SymbolRef>> definers;
    bool is_needed = false;
  };

  std::string resolve(const Member& member, const SymbolRef& symbol) const {
    constexpr std::string_view kReal = "__real_";
    const std::string name = checked(symbol.getName()).str();
    if (symbols_.contains(member.scope + name) && (!member.scope.empty() || is_exported(symbol)))
      return member.scope + name;
    if (name.starts_with(kReal)) return name.substr(kReal.size());
    return symbols_.contains("__wrap_" + name) ? "__wrap_" + name : name;
  }

  void need(const std::string& name) {
    const auto found = symbols_.find(name);
    if (found == symbols_.end() || std::exchange(found->second.is_needed, true)) return;
    // The program's linker may choose any of the copies of an inline function.
    for (const auto& [member, symbol] : found->second.definers) {
      if (member->is_taken) reach(*member, symbol);
    }
    if (!is_defined(found->second)) take(*found->second.definers[0].first);
  }

  static bool is_defined(const Symbol& symbol) {
    return std::ranges::any_of(symbol.definers, [](const auto& definer) { return definer.first->is_taken; });
  }

  void take(Member& member) {
    member.is_taken = true;
    for (const SectionRef& section : member.file->sections()) {
      if (const auto owner = checked(section.getRelocatedSection()); owner != member.file->section_end())
        member.relocations[*owner] = section;
      const llvm::StringRef name = checked(section.getName());
      if (name.starts_with(".init_array") || name.starts_with(".fini_array") || name == ".eh_frame")
        waiting_.emplace_back(&member, section);
    }
    for (const SymbolRef& symbol : member.file->symbols()) {
      if (is_exported(symbol) && symbols_.at(resolve(member, symbol)).is_needed) reach(member, symbol);
    }
  }

  void reach(Member& member, const SymbolRef& symbol) {
    const auto section = checked(symbol.getSection());
    if (section != member.file->section_end() && member.reached.insert(*section).second)
      waiting_.emplace_back(&member, *section);
  }

  void follow(Member& member, const SectionRef& section) {
    const auto found = member.relocations.find(section);
    if (found == member.relocations.end()) return;
    // That a function can be unwound does not make it needed.
    const bool skips_code = checked(section.getName()) == ".eh_frame";
    for (const llvm::object::RelocationRef& relocation : found->second.relocations()) {
      const auto symbol = relocation.getSymbol();
      if (symbol == member.file->symbol_end()) continue;
      const auto home = checked(symbol->getSection());
      if (skips_code && home != member.file->section_end() && home->isText()) continue;
      if (has_flag(*symbol, SymbolRef::SF_Global)) {
        need(resolve(member, *symbol));
      } else {
        reach(member, *symbol);
      }
    }
  }

  std::string renamed(const Member& member, const std::map<std::string, std::string>& exports,
                      const std::string& prefix) const {
    llvm::objcopy::CommonConfig config;
    llvm::objcopy::NameMatcher hidden;
    std::deque<std::string> names;
    for (const SymbolRef& symbol : member.file->symbols()) {
      const llvm::StringRef name = checked(symbol.getName());
      if (!has_flag(symbol, SymbolRef::SF_Global)) {
        // It may name a group of sections, which the program's own group of that name would replace.
        if (name.starts_with("_Z")) config.SymbolsToRename[name] = names.emplace_back(prefix + name.str());
        continue;
      }
      const std::string meant = resolve(member, symbol);
      const auto found = symbols_.find(meant);
      const auto exported = exports.find(meant);
      config.SymbolsToRename[name] = names.emplace_back(exported != exports.end() ? exported->second
                                                        : found != symbols_.end() ? prefix + meant
                                                                                  : meant);
      if (found != symbols_.end() && !is_defined(found->second)) add_name(config.SymbolsToWeaken, name);
      if (is_exported(symbol) && exported == exports.end()) add_name(hidden, name);
    }
    llvm::objcopy::ELFConfig elf;
    elf.SymbolsToSetVisibility.emplace_back(hidden, llvm::ELF::STV_HIDDEN);
    std::string bytes;
    llvm::raw_string_ostream stream(bytes);
    check(llvm::objcopy::elf::executeObjcopyOnBinary(
        config, elf, llvm::cast<llvm::object::ELFObjectFileBase>(*member.file), stream));
    return bytes;
  }

  std::deque<Member> members_;
  std::unordered_map<std::string, Symbol> symbols_;
  std::vector<std::pair<Member*, SectionRef>> waiting_;
};

}  // namespace

std::string link_archive(const std::vector<ScopedObject>& objects, const std::string& library,
                         const std::map<std::string, std::string>& exports, const std::string& prefix) {
  // The members of an archive are not aligned as the reader wants.
  std::deque<std::string> copies;
  Linker linker;
  for (const ScopedObject& object : objects) linker.add({object.bytes, "model"}, object.scope);
  const auto archive = checked(llvm::object::Archive::create({library, "runtime"}));
  llvm::Error error = llvm::Error::success();
  for (const llvm::object::Archive::Child& child : archive->children(error))
    linker.add({copies.emplace_back(checked(child.getBuffer())), "runtime"}, "");
  check(std::move(error));
  for (const auto& [name, exported] : exports) linker.keep(name);
  return linker.write(exports, prefix);
}

}  // namespace ferrule::codegen

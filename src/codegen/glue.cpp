#include "codegen/glue.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "codegen/machine.h"

namespace ferrule::codegen {
namespace {

void add_caller(llvm::Module& module, const Glue& glue) {
  llvm::IRBuilder<> b(module.getContext());
  const auto declare = [&](const std::string& name, int pointers) {
    auto* type =
        llvm::FunctionType::get(b.getInt32Ty(), std::vector<llvm::Type*>(pointers, b.getPtrTy()), false);
    return llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  };
  llvm::Function* caller = declare(glue.caller, 2 + glue.takes_sizes + glue.arguments + glue.results);
  b.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", caller));
  llvm::Argument* next = caller->arg_begin();
  std::vector<llvm::Value*> passed{next++, llvm::Constant::getNullValue(b.getPtrTy())};
  if (glue.takes_sizes) passed.back() = next++;
  for (const int count : {glue.arguments, glue.results}) {
    llvm::Value* list = passed.emplace_back(b.CreateAlloca(b.getPtrTy(), b.getInt32(count)));
    for (int i = 0; i < count; ++i) b.CreateStore(next++, b.CreateConstGEP1_32(b.getPtrTy(), list, i));
  }
  passed.push_back(next);
  b.CreateRet(b.CreateCall(declare(glue.callee, static_cast<int>(passed.size())), passed));
}

}  // namespace

std::string compile_glue(const Glue& glue, const Target& target) {
  llvm::LLVMContext context;
  llvm::Module module("glue", context);
  prepare_module(module, target);
  const auto define = [&](const std::string& name, llvm::Constant* value) {
    auto* variable = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(name, value->getType()));
    variable->setInitializer(value);
    variable->setConstant(true);
    variable->setAlignment(llvm::Align(16));
  };
  for (const auto& [name, bytes] : glue.bytes)
    define(name, llvm::ConstantDataArray::getString(context, bytes, /*AddNull=*/false));
  auto* pointer = llvm::PointerType::getUnqual(context);
  for (const auto& [name, functions] : glue.tables) {
    std::vector<llvm::Constant*> entries;
    for (const std::string& function : functions) {
      entries.push_back(function.empty() ? llvm::Constant::getNullValue(pointer)
                                         : llvm::cast<llvm::Constant>(
                                               module.getOrInsertFunction(function, pointer).getCallee()));
    }
    define(name, llvm::ConstantArray::get(llvm::ArrayType::get(pointer, entries.size()), entries));
  }
  add_caller(module, glue);
  return compile_module(module, target, Effort::Quick, nullptr);
}

}  // namespace ferrule::codegen

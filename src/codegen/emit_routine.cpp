#include "codegen/emit_routine.h"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "base/error.h"
#include "codegen/local_lanes.h"
#include "codegen/symbols.h"

namespace ferrule::codegen {
namespace {

using kernel::AtomicOp;
using kernel::Instruction;
using kernel::Op;
using kernel::Scalar;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr double kManyTrips = 256;

class RoutineEmitter {
 public:
  RoutineEmitter(LlvmBuilder& builder, const kernel::Routine& routine, const Target& target,
                 const std::function<Value*(int)>& address, Value* begin, Value* end)
      : b_(builder),
        target_(target),
        code_(routine.code),
        values_(code_.size()),
        address_(address),
        begin_(begin),
        end_(end) {}

  void emit_all(int64_t scratch_bytes) {
    if (scratch_bytes > 0 && !triple().isNVPTX())
      addresses_[kernel::kScratchBuffer] = add_local(b_, scratch_bytes);
    for (const Instruction& instruction : code_) find_address(instruction);
    emit_from(0);
  }

  /// Emits up to the end of the enclosing loop, and returns the position of that end.
  size_t emit_from(size_t position) {
    for (; position < code_.size() && code_[position].kind != Instruction::End; ++position) {
      if (code_[position].is_loop()) {
        position = emit_loop(position);
      } else {
        values_[position] = emit(code_[position]);
      }
    }
    return position;
  }

  /// Emits a value that stands outside all loops, and what it needs.
  Value* emit_alone(int position) {
    if (values_[position]) return values_[position];
    for (const int operand : code_[position].operands) {
      if (operand >= 0) emit_alone(operand);
    }
    find_address(code_[position]);
    return values_[position] = emit(code_[position]);
  }

 private:
  void find_address(const Instruction& instruction) {
    if (instruction.is_access() && !addresses_.contains(instruction.payload))
      addresses_[instruction.payload] = address_(instruction.payload);
  }

  const llvm::Triple& triple() const { return b_.GetInsertBlock()->getModule()->getTargetTriple(); }

  llvm::Type* widened(llvm::Type* scalar, int lanes) const {
    return lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, lanes);
  }

  llvm::Type* type_of(Scalar type, int lanes) const {
    if (is_float(type)) return widened(type == Scalar::F32 ? b_.getFloatTy() : b_.getDoubleTy(), lanes);
    return widened(b_.getIntNTy(bit_width(type)), lanes);
  }

  Value* operand(const Instruction& instruction, int i) const {
    return instruction.operands[i] < 0 ? nullptr : values_[instruction.operands[i]];
  }

  size_t emit_loop(size_t loop) {
    size_t body = loop + 1;
    while (code_[body].kind == Instruction::Carry) ++body;
    const auto carried = [&](int which) {
      std::vector<Value*> state;
      for (size_t carry = loop + 1; carry < body; ++carry) state.push_back(operand(code_[carry], which));
      return state;
    };
    size_t end = 0;
    if (code_[loop].kind == Instruction::UnrolledLoop) {
      for (int64_t trip = 0; trip < code_[loop].payload; ++trip) {
        values_[loop] = b_.getInt64(trip);
        std::ranges::copy(carried(trip == 0 ? 1 : 2), values_.begin() + loop + 1);
        end = emit_from(body);
      }
      return end;
    }
    const bool is_task = code_[loop].kind == Instruction::TaskLoop;
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* head = add_block(b_);
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    std::vector<Value*> state = carried(1);
    state.insert(state.begin(), is_task ? begin_ : b_.getInt64(0));
    std::vector<llvm::PHINode*> phis;
    for (Value* first : state) {
      llvm::PHINode* phi = b_.CreatePHI(first->getType(), 2);
      phi->addIncoming(first, before);
      values_[loop + phis.size()] = phi;
      phis.push_back(phi);
    }
    trips_ *= code_[loop].payload;
    end = emit_from(body);
    trips_ /= code_[loop].payload;
    state = carried(2);
    state.insert(state.begin(), b_.CreateAdd(phis[0], b_.getInt64(1), "", true, true));
    for (size_t i = 0; i < phis.size(); ++i) phis[i]->addIncoming(state[i], b_.GetInsertBlock());
    llvm::BasicBlock* after = add_block(b_);
    Value* trips = is_task ? end_ : operand(code_[loop], 0);
    b_.CreateCondBr(b_.CreateICmpNE(state[0], trips ? trips : b_.getInt64(code_[loop].payload)), head, after);
    b_.SetInsertPoint(after);
    return end;
  }

  Value* emit(const Instruction& instruction) {
    Value* first = operand(instruction, 0);
    switch (instruction.kind) {
      case Instruction::Compute: return compute(instruction);
      case Instruction::Ramp: {
        std::vector<llvm::Constant*> lanes;
        for (int64_t i = 0; i < instruction.lanes; ++i)
          lanes.push_back(integer(instruction.type, i * instruction.payload));
        return llvm::ConstantVector::get(lanes);
      }
      case Instruction::Splat: return b_.CreateVectorSplat(instruction.lanes, first);
      case Instruction::Shuffle:
        if (instruction.pattern.empty()) return permute(instruction);
        if (instruction.lanes == 1) return b_.CreateExtractElement(first, instruction.pattern[0]);
        if (Value* second = operand(instruction, 1))
          return b_.CreateShuffleVector(first, second, instruction.pattern);
        return b_.CreateShuffleVector(first, instruction.pattern);
      case Instruction::Concat: return concat(instruction);
      case Instruction::Load:
      case Instruction::Gather:
      case Instruction::Store:
      case Instruction::Scatter:
      case Instruction::Atomic:
      case Instruction::Prefetch: return access(instruction);
      case Instruction::Thread: return b_.CreateIntrinsic(intrinsic::nvvm_read_ptx_sreg_tid_x, {});
      case Instruction::Exchange: return exchange(first, operand(instruction, 1));
      case Instruction::Barrier: return emit_barrier(b_);
      case Instruction::Loop:
      case Instruction::UnrolledLoop:
      case Instruction::TaskLoop:
      case Instruction::Carry:
      case Instruction::End: break;
    }
    fail(Code::Internal, "internal error: a routine's loops are not properly nested");
  }

  llvm::Constant* integer(Scalar type, uint64_t bits) const {
    return b_.getInt(llvm::APInt(bit_width(type), bits, false, true));
  }

  Value* permute(const Instruction& instruction) {
    Value* lanes = operand(instruction, 2);
    const auto bits = [&](int i) { return b_.CreateBitCast(operand(instruction, i), lanes->getType()); };
    const intrinsic::ID id = bit_width(instruction.type) == 32 ? intrinsic::x86_avx512_vpermi2var_d_512
                                                               : intrinsic::x86_avx512_vpermi2var_q_512;
    Value* first = bits(0);
    return b_.CreateBitCast(b_.CreateIntrinsic(id, {first, lanes, bits(1)}),
                            operand(instruction, 0)->getType());
  }

  /// The first operand is at least as long as the second.
  Value* concat(const Instruction& instruction) {
    std::vector<int> pattern(instruction.lanes);
    std::iota(pattern.begin(), pattern.end(), 0);
    std::vector<int> lengthened(code_[instruction.operands[0]].lanes, llvm::PoisonMaskElem);
    std::iota(lengthened.begin(), lengthened.begin() + code_[instruction.operands[1]].lanes, 0);
    return b_.CreateShuffleVector(operand(instruction, 0),
                                  b_.CreateShuffleVector(operand(instruction, 1), lengthened), pattern);
  }

  /// Threads exchange 32 bits at a time.
  Value* exchange(Value* value, Value* lane) {
    const auto exchange_word = [&](Value* word) {
      return b_.CreateIntrinsic(
          intrinsic::nvvm_shfl_sync_idx_i32,
          {b_.getInt32(~0U), b_.CreateZExtOrTrunc(word, b_.getInt32Ty()), lane, b_.getInt32(31)});
    };
    llvm::Type* whole = b_.getIntNTy(value->getType()->getPrimitiveSizeInBits());
    Value* bits = b_.CreateBitCast(value, whole);
    Value* result = b_.CreateZExtOrTrunc(exchange_word(bits), whole);
    if (whole->isIntegerTy(64))
      result =
          b_.CreateOr(result, b_.CreateShl(b_.CreateZExt(exchange_word(b_.CreateLShr(bits, 32)), whole), 32));
    return b_.CreateBitCast(result, value->getType());
  }

  void store_scalar(const Instruction& instruction, Value* data, Value* pointer, llvm::Align alignment) {
    using Rmw = llvm::AtomicRMWInst;
    const auto update = [&](Rmw::BinOp op, Value* value) {
      b_.CreateAtomicRMW(op, pointer, value, alignment, llvm::AtomicOrdering::Monotonic,
                         b_.getContext().getOrInsertSyncScopeID("device"));
    };
    switch (instruction.atomic) {
      case AtomicOp::None: b_.CreateAlignedStore(data, pointer, alignment); return;
      case AtomicOp::Add: return update(is_float(instruction.type) ? Rmw::FAdd : Rmw::Add, data);
      case AtomicOp::AddF16: return update(Rmw::FAdd, b_.CreateBitCast(data, b_.getHalfTy()));
      case AtomicOp::AddBF16: return update(Rmw::FAdd, b_.CreateBitCast(data, b_.getBFloatTy()));
      case AtomicOp::SMin: return update(Rmw::Min, data);
      case AtomicOp::SMax: return update(Rmw::Max, data);
      case AtomicOp::UMin: return update(Rmw::UMin, data);
      case AtomicOp::UMax: return update(Rmw::UMax, data);
      case AtomicOp::And: return update(Rmw::And, data);
      case AtomicOp::Or: return update(Rmw::Or, data);
      case AtomicOp::Xor: return update(Rmw::Xor, data);
    }
  }

  /// Slow gathers and scatters lose by far where they miss the cache. An access for each lane is more code,
  /// though.
  bool prefers_each_lane(Value* lane_offsets) const {
    return target_.has_slow_gathers && (llvm::isa<llvm::Constant>(lane_offsets) || trips_ >= kManyTrips);
  }

  Value* access_each_lane(const Instruction& instruction, Value* base) {
    llvm::Type* element = type_of(instruction.type, 1);
    const llvm::Align alignment(byte_width(instruction.type));
    Value* data = operand(instruction, 3);
    Value* loaded = llvm::PoisonValue::get(type_of(instruction.type, instruction.lanes));
    for (int lane = 0; lane < instruction.lanes; ++lane) {
      Value* pointer = b_.CreateGEP(element, base, b_.CreateExtractElement(operand(instruction, 2), lane));
      if (data) {
        b_.CreateAlignedStore(b_.CreateExtractElement(data, lane), pointer, alignment);
      } else {
        loaded = b_.CreateInsertElement(loaded, b_.CreateAlignedLoad(element, pointer, alignment), lane);
      }
    }
    return loaded;
  }

  Value* access(const Instruction& instruction) {
    if (Value* mask = operand(instruction, 1);
        mask && instruction.is_store() && !mask->getType()->isVectorTy()) {
      Instruction unmasked = instruction;
      unmasked.operands[1] = -1;
      emit_if(b_, mask, [&] { access(unmasked); });
      return nullptr;
    }
    const bool is_bool = instruction.type == Scalar::Bool;
    llvm::Type* element = type_of(is_bool ? Scalar::I8 : instruction.type, 1);
    llvm::Type* type = widened(element, instruction.lanes);
    const llvm::Align alignment(byte_width(instruction.type));
    Value* offset = operand(instruction, 0);
    Value* mask = operand(instruction, 1);
    const bool is_guarded_scalar = mask && instruction.lanes == 1;
    if (is_guarded_scalar) offset = b_.CreateSelect(mask, offset, b_.getInt64(0));
    Value* pointer = b_.CreateGEP(element, addresses_[instruction.payload], offset);
    if (instruction.kind == Instruction::Prefetch) {
      // For reading, into every level of the data cache.
      return b_.CreateIntrinsic(intrinsic::prefetch, {pointer->getType()},
                                {pointer, b_.getInt32(0), b_.getInt32(3), b_.getInt32(1)});
    }
    Value* lane_offsets = operand(instruction, 2);
    if ((mask || lane_offsets) && !instruction.is_store()) {
      if (Value* data = shuffle_local(b_, addresses_[instruction.payload], type, offset, mask, lane_offsets))
        return is_bool ? b_.CreateIsNotNull(data) : data;
    }
    if (lane_offsets && !mask && !is_bool && prefers_each_lane(lane_offsets))
      return access_each_lane(instruction, pointer);
    if (lane_offsets) pointer = b_.CreateGEP(element, pointer, lane_offsets);

    if (Value* data = operand(instruction, 3)) {
      if (is_bool) data = b_.CreateZExt(data, type);
      if (instruction.lanes == 1) {
        store_scalar(instruction, data, pointer, alignment);
        return nullptr;
      }
      if (lane_offsets) return b_.CreateMaskedScatter(data, pointer, alignment, mask);
      if (mask) return b_.CreateMaskedStore(data, pointer, alignment, mask);
      return b_.CreateAlignedStore(data, pointer, alignment);
    }
    Value* zero = llvm::Constant::getNullValue(type);
    Value* data = nullptr;
    if (lane_offsets) {
      data = b_.CreateMaskedGather(type, pointer, alignment, mask, zero);
    } else if (mask && !is_guarded_scalar) {
      data = b_.CreateMaskedLoad(type, pointer, alignment, mask, zero);
    } else {
      data = b_.CreateAlignedLoad(type, pointer, alignment);
      if (mask) data = b_.CreateSelect(mask, data, zero);
    }
    return is_bool ? b_.CreateICmpNE(data, zero) : data;
  }

  Value* call_c_library(const Instruction& instruction) {
    std::vector<Value*> arguments{b_.getInt32(instruction.payload)};
    for (int i = 0; i < 4; ++i) {
      Value* data = i == 0 ? b_.CreateZExt(operand(instruction, 0), type_of(Scalar::I8, instruction.lanes))
                           : operand(instruction, i);
      b_.CreateAlignedStore(data, arguments.emplace_back(add_local(b_, 8 * instruction.lanes)),
                            llvm::Align(8));
    }
    arguments.push_back(b_.getInt32(instruction.lanes));
    std::vector<llvm::Type*> types;
    for (Value* argument : arguments) types.push_back(argument->getType());
    const char* name = instruction.type == Scalar::F32 ? kLibmF32Symbol : kLibmF64Symbol;
    b_.CreateCall(b_.GetInsertBlock()->getModule()->getOrInsertFunction(
                      name, llvm::FunctionType::get(b_.getVoidTy(), types, false)),
                  arguments);
    return b_.CreateAlignedLoad(type_of(instruction.type, instruction.lanes), arguments[4], llvm::Align(8));
  }

  Value* call_rare_math(const Instruction& instruction) {
    const auto wide = [&](int i) { return b_.CreateFPCast(operand(instruction, i), b_.getDoubleTy()); };
    Value* result = b_.CreateCall(b_.GetInsertBlock()->getModule()->getFunction(kRareMathSymbol),
                                  {b_.getInt32(instruction.payload), wide(1), wide(2)});
    return b_.CreateFPCast(result, type_of(instruction.type, 1));
  }

  Value* call_libm(const Instruction& instruction) {
    Value* needed = operand(instruction, 0);
    Value* otherwise = operand(instruction, 3);
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* rare = add_block(b_);
    llvm::BasicBlock* after = add_block(b_);
    Value* any = b_.CreateIsNotNull(b_.CreateBitCast(needed, b_.getIntNTy(instruction.lanes)));
    llvm::Metadata* weights[] = {llvm::MDString::get(b_.getContext(), "branch_weights"),
                                 llvm::ConstantAsMetadata::get(b_.getInt32(1)),
                                 llvm::ConstantAsMetadata::get(b_.getInt32(10000))};
    b_.CreateCondBr(any, rare, after, llvm::MDNode::get(b_.getContext(), weights));

    b_.SetInsertPoint(rare);
    Value* computed = triple().isNVPTX() ? call_rare_math(instruction) : call_c_library(instruction);
    b_.CreateBr(after);

    b_.SetInsertPoint(after);
    llvm::PHINode* result = b_.CreatePHI(otherwise->getType(), 2);
    result->addIncoming(otherwise, before);
    result->addIncoming(computed, rare);
    return result;
  }

  /// x86's instructions give their second operand for a NaN and for two zeros. Of the results in both orders,
  /// the union of the bits is the minimum, which takes half of what LLVM would emit.
  Value* extreme(const Instruction& instruction) {
    Value* x = operand(instruction, 0);
    Value* y = operand(instruction, 1);
    const bool is_max = instruction.op == Op::Max;
    if (!triple().isX86() || llvm::isa<llvm::Constant>(y))
      return b_.CreateBinaryIntrinsic(is_max ? intrinsic::maximum : intrinsic::minimum, x, y);
    // A scalar's bits would travel to the integer registers and back.
    const int lanes = instruction.lanes == 1 ? 16 / byte_width(instruction.type) : instruction.lanes;
    if (instruction.lanes == 1) x = b_.CreateVectorSplat(lanes, x), y = b_.CreateVectorSplat(lanes, y);
    llvm::Type* bits = widened(b_.getIntNTy(bit_width(instruction.type)), lanes);
    const auto pick = [&](Value* a, Value* b) {
      Value* wins = is_max ? b_.CreateFCmpOGT(a, b) : b_.CreateFCmpOLT(a, b);
      return b_.CreateBitCast(b_.CreateSelect(wins, a, b), bits);
    };
    Value* first = pick(x, y);
    Value* second = pick(y, x);
    Value* result = b_.CreateOr(first, second);
    if (is_max) {
      Value* sign = llvm::ConstantInt::get(bits, llvm::APInt::getSignMask(bit_width(instruction.type)));
      result = b_.CreateXor(result, b_.CreateAnd(b_.CreateXor(first, second), sign));
    }
    result = b_.CreateBitCast(result, x->getType());
    return instruction.lanes == 1 ? b_.CreateExtractElement(result, uint64_t{0}) : result;
  }

  /// Processors divide no vectors of integers, but doubles give the exact quotient of any of up to 32 bits.
  Value* divide(const Instruction& instruction, bool is_signed, bool wants_remainder) {
    Value* x = operand(instruction, 0);
    Value* y = operand(instruction, 1);
    if (instruction.lanes == 1 || instruction.type == Scalar::I64 || llvm::isa<llvm::Constant>(y)) {
      if (wants_remainder) return is_signed ? b_.CreateSRem(x, y) : b_.CreateURem(x, y);
      return is_signed ? b_.CreateSDiv(x, y) : b_.CreateUDiv(x, y);
    }
    llvm::Type* real = type_of(Scalar::F64, instruction.lanes);
    const auto to_real = [&](Value* a) {
      return is_signed ? b_.CreateSIToFP(a, real) : b_.CreateUIToFP(a, real);
    };
    Value* dividend = to_real(x);
    Value* ratio = b_.CreateFDiv(dividend, to_real(y));
    Value* quotient = is_signed ? b_.CreateFPToSI(ratio, x->getType()) : b_.CreateFPToUI(ratio, x->getType());
    return wants_remainder ? b_.CreateSub(x, b_.CreateMul(quotient, y)) : quotient;
  }

  Value* compute(const Instruction& instruction) {
    llvm::Type* type = type_of(instruction.type, instruction.lanes);
    Value* x = operand(instruction, 0);
    Value* y = operand(instruction, 1);
    Value* z = operand(instruction, 2);
    const bool real = x && x->getType()->isFPOrFPVectorTy();
    const auto call = [&](intrinsic::ID id, llvm::ArrayRef<Value*> arguments) {
      return b_.CreateIntrinsic(id, {type}, arguments);
    };
    // LLVM's poison would spread to all users, where Ferrule's unspecified values are harmless.
    const auto shifted = [&](Value* result) {
      return llvm::isa<llvm::Constant>(y) && !llvm::isa<llvm::Constant>(result) ? result
                                                                                : b_.CreateFreeze(result);
    };
    switch (instruction.op) {
      case Op::Add: return real ? b_.CreateFAdd(x, y) : b_.CreateAdd(x, y);
      case Op::Sub: return real ? b_.CreateFSub(x, y) : b_.CreateSub(x, y);
      case Op::Mul: return real ? b_.CreateFMul(x, y) : b_.CreateMul(x, y);
      case Op::Neg: return real ? b_.CreateFNeg(x) : b_.CreateNeg(x);
      case Op::Abs: return real ? call(intrinsic::fabs, {x}) : call(intrinsic::abs, {x, b_.getFalse()});
      case Op::Div: return b_.CreateFDiv(x, y);
      case Op::Sqrt: return call(intrinsic::sqrt, {x});
      case Op::Floor: return call(intrinsic::floor, {x});
      case Op::Ceil: return call(intrinsic::ceil, {x});
      case Op::Trunc: return call(intrinsic::trunc, {x});
      case Op::RoundEven: return call(intrinsic::roundeven, {x});
      case Op::CopySign: return call(intrinsic::copysign, {x, y});
      case Op::Fma: return call(intrinsic::fma, {x, y, z});
      case Op::Min:
      case Op::Max: return extreme(instruction);
      case Op::SMin: return call(intrinsic::smin, {x, y});
      case Op::SMax: return call(intrinsic::smax, {x, y});
      case Op::UMin: return call(intrinsic::umin, {x, y});
      case Op::UMax: return call(intrinsic::umax, {x, y});
      case Op::SDiv: return divide(instruction, true, false);
      case Op::UDiv: return divide(instruction, false, false);
      case Op::SRem: return divide(instruction, true, true);
      case Op::URem: return divide(instruction, false, true);
      case Op::And: return b_.CreateAnd(x, y);
      case Op::Or: return b_.CreateOr(x, y);
      case Op::Xor: return b_.CreateXor(x, y);
      case Op::Not: return b_.CreateNot(x);
      case Op::Shl: return shifted(b_.CreateShl(x, y));
      case Op::LShr: return shifted(b_.CreateLShr(x, y));
      case Op::AShr: return shifted(b_.CreateAShr(x, y));
      case Op::Clz: return call(intrinsic::ctlz, {x, b_.getFalse()});
      case Op::Popcnt: return call(intrinsic::ctpop, {x});
      case Op::Eq: return real ? b_.CreateFCmpOEQ(x, y) : b_.CreateICmpEQ(x, y);
      case Op::Ne: return real ? b_.CreateFCmpUNE(x, y) : b_.CreateICmpNE(x, y);
      case Op::Lt: return real ? b_.CreateFCmpOLT(x, y) : b_.CreateICmpSLT(x, y);
      case Op::Le: return real ? b_.CreateFCmpOLE(x, y) : b_.CreateICmpSLE(x, y);
      case Op::ULt: return b_.CreateICmpULT(x, y);
      case Op::ULe: return b_.CreateICmpULE(x, y);
      case Op::Select: return b_.CreateSelect(x, y, z);
      case Op::ZeroExtend: return b_.CreateZExt(x, type);
      case Op::SignExtend: return b_.CreateSExt(x, type);
      case Op::Truncate: return b_.CreateTrunc(x, type);
      case Op::Bitcast: return b_.CreateBitCast(x, type);
      case Op::FloatCast: return b_.CreateFPCast(x, type);
      case Op::SignedToFloat: return b_.CreateSIToFP(x, type);
      case Op::UnsignedToFloat: return b_.CreateUIToFP(x, type);
      case Op::FloatToSigned: return b_.CreateFreeze(b_.CreateFPToSI(x, type));
      case Op::FloatToUnsigned: return b_.CreateFreeze(b_.CreateFPToUI(x, type));
      case Op::HalfToFloat:
        return b_.CreateFPExt(b_.CreateBitCast(x, widened(b_.getHalfTy(), instruction.lanes)), type);
      case Op::FloatToHalf:
        return b_.CreateBitCast(b_.CreateFPTrunc(x, widened(b_.getHalfTy(), instruction.lanes)), type);
      case Op::Libm: return call_libm(instruction);
      case Op::Constant: {
        Value* scalar =
            b_.CreateBitCast(integer(instruction.type, instruction.payload), type->getScalarType());
        return instruction.lanes == 1 ? scalar : b_.CreateVectorSplat(instruction.lanes, scalar);
      }
      case Op::Parameter:
      case Op::Index:
      case Op::Load:
      case Op::Fold: break;
    }
    fail(Code::Internal, "internal error: a routine holds an unscheduled node");
  }

  LlvmBuilder& b_;
  const Target& target_;
  const std::vector<Instruction>& code_;
  std::vector<Value*> values_;
  const std::function<Value*(int)>& address_;
  std::map<int64_t, Value*> addresses_;
  Value* begin_;
  Value* end_;
  /// Of all open loops together.
  double trips_ = 1;
};

}  // namespace

void emit_routine(LlvmBuilder& builder, const kernel::Routine& routine, const Target& target,
                  const std::function<Value*(int)>& address, Value* begin, Value* end) {
  RoutineEmitter(builder, routine, target, address, begin, end).emit_all(routine.scratch_bytes);
}

Value* emit_task_count(LlvmBuilder& builder, const kernel::Routine& routine, const Target& target,
                       const std::function<Value*(int)>& address) {
  const Instruction& loop = *routine.task_loop();
  if (loop.operands[0] < 0) return builder.getInt64(loop.payload);
  return RoutineEmitter(builder, routine, target, address, nullptr, nullptr).emit_alone(loop.operands[0]);
}

llvm::AllocaInst* add_local(LlvmBuilder& builder, int64_t bytes) {
  llvm::BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  LlvmBuilder at_entry(&entry, entry.begin());
  llvm::AllocaInst* local = at_entry.CreateAlloca(llvm::ArrayType::get(builder.getInt8Ty(), bytes));
  // Where a local sees only vector stores and one load, LLVM 22's SROA merges the stores at the one with the
  // highest offset, even if others come after it. Any further use of the local keeps it from doing that.
  at_entry.CreateLifetimeStart(local);
  local->setAlignment(llvm::Align(std::bit_floor(std::clamp<uint64_t>(bytes, 8, 64))));
  return local;
}

void emit_if(LlvmBuilder& builder, Value* condition, const std::function<void()>& body) {
  if (!condition) return body();
  llvm::BasicBlock* taken = add_block(builder);
  llvm::BasicBlock* after = add_block(builder);
  builder.CreateCondBr(condition, taken, after);
  builder.SetInsertPoint(taken);
  body();
  builder.CreateBr(after);
  builder.SetInsertPoint(after);
}

Value* emit_barrier(LlvmBuilder& builder) {
  return builder.CreateIntrinsic(intrinsic::nvvm_barrier_cta_sync_aligned_all, {builder.getInt32(0)});
}

llvm::BasicBlock* add_block(LlvmBuilder& builder) {
  return llvm::BasicBlock::Create(builder.getContext(), "", builder.GetInsertBlock()->getParent());
}

}  // namespace ferrule::codegen

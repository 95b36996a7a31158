// Lets base/records.h store a program.
#pragma once

#include "base/records.h"
#include "exec/program.h"

namespace ferrule {

template <>
inline constexpr int kMemberCount<exec::NativeCode> = 9;
template <>
inline constexpr int kMemberCount<exec::Preparation> = 3;
template <>
inline constexpr int kMemberCount<exec::Program> = 7;

}  // namespace ferrule

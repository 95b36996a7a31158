// All of Ferrule's C++ interface.
#pragma once

#include "ferrule/client.h"
#include "ferrule/error.h"
#include "ferrule/model.h"
#include "ferrule/program.h"
#include "ferrule/signature.h"
#include "ferrule/tensor.h"
#include "ferrule/value.h"

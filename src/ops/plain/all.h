/* Every plain kernel. */
#pragma once

#include "ops/plain/attention.h"
#include "ops/plain/batch_norm.h"
#include "ops/plain/conv.h"
#include "ops/plain/ctc.h"
#include "ops/plain/embedding.h"
#include "ops/plain/layer_norm.h"
#include "ops/plain/layout.h"
#include "ops/plain/loss.h"
#include "ops/plain/loss_scale.h"
#include "ops/plain/matmul.h"
#include "ops/plain/optimizer.h"
#include "ops/plain/padding.h"
#include "ops/plain/pointwise.h"
#include "ops/plain/pool.h"
#include "ops/plain/recurrent.h"
#include "ops/plain/smooth.h"

/// A plugin in plain C: `c::AddBias` adds its field `bias`, and BUILT_IN, to each element. The tests build several
/// libraries from it.
#include <ferrule/abi.h>

#include <stdlib.h>

#include "plain.kernel.h"

#ifndef BUILT_IN
#define BUILT_IN 0
#endif
#ifndef OPERATOR_VERSION
#define OPERATOR_VERSION "1"
#endif
#ifndef LIBRARY_ABI
#define LIBRARY_ABI FERRULE_ABI_VERSION
#endif

static FerruleResource* cloneResource(const FerruleResource* self) {
  FerruleResource* copy = malloc(sizeof *copy);
  if (copy != NULL) *copy = *self;
  return copy;
}

static int32_t releaseResource(FerruleResource* clone) {
  free(clone);
  return 0;
}

static const FerruleResource kResource = {cloneResource, releaseResource};

static FerruleStatus create(const FerruleHost* host, const FerruleField* fields, void** instance) {
  if (host->acquireResource(host, "c::instances", &kResource) == NULL) return "no resource";
  float* bias = malloc(sizeof *bias);
  if (bias == NULL) return "out of memory";
  *bias = *(const float*)fields[0].data + BUILT_IN;
  *instance = bias;
  return NULL;
}

static FerruleStatus run(const void* instance, const FerruleCall* call) {
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  for (int64_t i = 0; i < call->values[0]; ++i) y[i] = x[i] + *(const float*)instance;
  return NULL;
}

static FerruleStatus define(const void* instance, FerruleDefinition* op) {
  const FerruleInputSpec input = {"x", FERRULE_TYPE_BIT(FERRULE_FLOAT32), FERRULE_ANY_RANK, 0, 0};
  FerruleInput x;
  const FerruleStatus refusal = op->input(op, &input, &x);
  if (refusal != NULL) return refusal;
  const FerruleOutputSpec output = {"y", FERRULE_FLOAT32, x.rank, x.shape, NULL};
  op->output(op, &output);

  FerruleExprPool* pool = op->pool;
  const FerruleExpr* count = pool->constant(pool, 1);
  for (int axis = 0; axis < x.rank; ++axis)
    count = pool->apply(pool, FERRULE_EXPR_MULTIPLY, count, x.shape[axis], NULL);
  const FerruleTactic native = {"loop", "cpu", run, NULL, NULL, &count, 1};
  op->tactic(op, &native);

  const FerruleTactic portable = {"portable", NULL, NULL, &kPlainKernels, NULL, NULL, 0};
  const FerruleExpr* block = pool->constant(pool, 64);
  const FerruleLaunchParams params = {{pool->apply(pool, FERRULE_EXPR_CEIL_DIVIDE, count, block, NULL)}, {block}, NULL};
  const FerruleArg args[] = {{FERRULE_ARG_INPUT, 0, NULL, 0},
                             {FERRULE_ARG_OUTPUT, 0, NULL, 0},
                             {FERRULE_ARG_FLOAT32, 0, NULL, *(const float*)instance},
                             {FERRULE_ARG_INT64, 0, count, 0}};
  op->tactic(op, &portable);
  return op->launch(op, "addBias", &params, args, 4);
}

static FerruleStatus load(const FerruleHost* host) {
  host->log(host, FERRULE_LOG_INFO, "the C plugin is loaded");
  return host->acquireResource(host, "c::library", &kResource) != NULL ? NULL : "no resource";
}

const FerruleLibrary* ferrulePluginLibrary(void) {
  static const float kDefaultBias = 1;
  static const FerruleField kFields[] = {{"bias", FERRULE_FIELD_FLOAT, 0, &kDefaultBias, 1}};
  static const FerruleOperator kOperator = {kFields, 1, create, free, define, NULL};
  static const FerruleCreator kCreator = {FERRULE_ABI_VERSION, "c", "AddBias", OPERATOR_VERSION, &kOperator, NULL};
  static const FerruleCreator* const kCreators[] = {&kCreator};
  static const FerruleLibrary kLibrary = {LIBRARY_ABI, kCreators, 1, load};
  return &kLibrary;
}

/// The binary contract between Ferrule and a plugin library, in plain C.
///
/// A library exports `ferrulePluginLibrary` and links nothing of Ferrule's. The contract is append-only: a later
/// version adds enumerators, and members at the end of the structs that are passed one at a time by pointer. Structs
/// that stand in arrays never change. Whatever a call is handed is borrowed for that call, unless its comment says
/// otherwise. A host reads a plugin's later members only if its `abiVersion` has them. No exception or `longjmp` may
/// cross these functions.
#ifndef FERRULE_ABI_H_
#define FERRULE_ABI_H_

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRULE_ABI_VERSION 2
#define FERRULE_MAX_RANK 12
#define FERRULE_ANY_RANK (-1)
#define FERRULE_PLUGIN_EXPORT __attribute__((visibility("default")))

/// NULL on success. Otherwise the cause, which stays valid until its thread next calls the side that returned it.
typedef const char* FerruleStatus;

/// Element types, numbered as in ONNX. `FERRULE_TYPE_BIT` makes sets of them.
enum {
  FERRULE_FLOAT32 = 1,
  FERRULE_UINT8 = 2,
  FERRULE_INT8 = 3,
  FERRULE_UINT16 = 4,
  FERRULE_INT16 = 5,
  FERRULE_INT32 = 6,
  FERRULE_INT64 = 7,
  FERRULE_BOOL = 9,
  FERRULE_FLOAT16 = 10,
  FERRULE_FLOAT64 = 11,
  FERRULE_UINT32 = 12,
  FERRULE_UINT64 = 13,
  FERRULE_BFLOAT16 = 16
};
#define FERRULE_TYPE_BIT(type) ((uint64_t)1 << (type))

// ---------------------------------------------------------------------------------------------------- Expressions

enum {
  FERRULE_EXPR_CONSTANT,
  FERRULE_EXPR_DIMENSION,
  FERRULE_EXPR_STRIDE,
  FERRULE_EXPR_SCALAR,
  FERRULE_EXPR_WORKERS,
  FERRULE_EXPR_SIZE,
  FERRULE_EXPR_ADD,
  FERRULE_EXPR_SUBTRACT,
  FERRULE_EXPR_MULTIPLY,
  FERRULE_EXPR_FLOOR_DIVIDE,
  FERRULE_EXPR_CEIL_DIVIDE,
  FERRULE_EXPR_MODULO,  ///< Has the divisor's sign.
  FERRULE_EXPR_MIN,
  FERRULE_EXPR_MAX,
  FERRULE_EXPR_EQUAL,
  FERRULE_EXPR_LESS,
  FERRULE_EXPR_SELECT,  ///< `a != 0 ? b : c`. An error in the branch that is not taken is no error.

  // From version 2 on. In a formula, a float32 stands as its bits.
  FERRULE_EXPR_FLOAT_ADD,
  FERRULE_EXPR_FLOAT_MULTIPLY,
  FERRULE_EXPR_FLOAT_DIVIDE,
  FERRULE_EXPR_TO_FLOAT,  ///< Of `a`; `b` is ignored.
  FERRULE_EXPR_TRUNCATE,  ///< The float `a` as an integer, rounded towards 0; `b` is ignored.
  FERRULE_EXPR_ELEMENT,
  FERRULE_EXPR_OUTPUT_STRIDE,
  FERRULE_EXPR_IN_PLACE,
  FERRULE_EXPR_ROOM
};

typedef struct FerruleExprPool FerruleExprPool;

/// An int64 formula. Its pool makes and owns it; equal formulas are one object.
typedef struct FerruleExpr {
  FerruleExprPool* pool;
  int32_t op;
  int32_t id;
  int64_t value;  ///< Of a constant.
} FerruleExpr;

struct FerruleExprPool {
  const FerruleExpr* (*constant)(FerruleExprPool* pool, int64_t value);
  /// Applies `op`, from FERRULE_EXPR_ADD to _TRUNCATE; `c` is for a select alone. Gives NULL for a NULL or foreign
  /// operand.
  const FerruleExpr* (*apply)(FerruleExprPool* pool, int32_t op, const FerruleExpr* a, const FerruleExpr* b,
                              const FerruleExpr* c);
};

/// A NULL grid or block extent is 1; NULL shared memory is 0 bytes.
typedef struct FerruleLaunchParams {
  const FerruleExpr* grid[3];
  const FerruleExpr* block[3];
  const FerruleExpr* sharedMem;
} FerruleLaunchParams;

// -------------------------------------------------------------------------------------------- What the host lends

/// An object that plugins share under a process-wide key. Put this struct first in your own.
typedef struct FerruleResource {
  struct FerruleResource* (*clone)(const struct FerruleResource* self);  ///< NULL on failure.
  int32_t (*release)(struct FerruleResource* clone);                     ///< Frees the clone. 0 on success.
} FerruleResource;

enum { FERRULE_LOG_ERROR, FERRULE_LOG_WARNING, FERRULE_LOG_INFO };

/// Thread-safe. Valid for as long as the library or instance that it was handed to.
typedef struct FerruleHost {
  uint32_t abiVersion;
  void (*log)(const struct FerruleHost* host, int32_t level, const char* message);
  /// As `PluginRegistry::acquirePluginResource`. What is not released is released with the library or instance.
  FerruleResource* (*acquireResource)(const struct FerruleHost* host, const char* key, const FerruleResource* resource);
  int32_t (*releaseResource)(const struct FerruleHost* host, const char* key);
  /// What an operator's instance is made from, so that one `create` can serve several; otherwise NULL.
  const struct FerruleCreator* creator;
  /// Whether the user can interrupt the calling thread's work. If so, that calls `stop(user)`, from any thread or a
  /// signal handler, until this thread calls this again. It must do so, with NULL, before it returns to the host.
  int32_t (*onInterrupt)(const struct FerruleHost* host, void (*stop)(void* user), void* user);
} FerruleHost;

// ---------------------------------------------------------------------------------------------- Running a tactic

enum { FERRULE_LOCK_CONTEXT, FERRULE_LOCK_SUBMISSION };

/// A node's report is an array of int64 on its device: a fault's code and detail, then its data-dependent sizes.
enum { FERRULE_REPORT_FAULT, FERRULE_REPORT_DETAIL, FERRULE_REPORT_SIZES };

typedef void (*FerruleTask)(void* user, int64_t index, int32_t worker);

typedef struct FerruleCall {
  const DLTensor* inputs;   ///< One for each declared input; `ndim` is -1 where an optional one is absent.
  const DLTensor* outputs;  ///< A data-dependent dimension stands at its upper bound.
  const int64_t* values;    ///< The tactic's `values`, evaluated.
  void* workspace;          ///< On the device, aligned to 64 bytes, with undefined contents.
  void* report;
  void* stream;  ///< A CUstream or a cl_command_queue; NULL on the CPU.
  int32_t workers;
  /// Runs `task` for each index below `count` and waits. Tasks that run at once have different workers.
  void (*parallelFor)(const struct FerruleCall* call, int64_t count, FerruleTask task, void* user);
  /// Enqueues one of the launches that this tactic declared.
  FerruleStatus (*launch)(const struct FerruleCall* call, size_t index);
  /// The device's two mutexes. `launch` takes the submission mutex itself.
  void (*lock)(const struct FerruleCall* call, int32_t which);
  void (*unlock)(const struct FerruleCall* call, int32_t which);
} FerruleCall;

/// May run on several threads at once for one instance.
typedef FerruleStatus (*FerruleRun)(const void* instance, const FerruleCall* call);

// ------------------------------------------------------------------------------------------- Defining an operator

enum {
  FERRULE_INPUT_OPTIONAL = 1,
  /// One number, kept on the host, converted to the one type named: FERRULE_INT64 or FERRULE_FLOAT32.
  FERRULE_INPUT_SCALAR = 2,

  // From version 2 on.
  /// A few numbers on the host that formulas can read, converted as a scalar is. Its one axis has a constant size.
  FERRULE_INPUT_LIST = 4,
  /// Only its shape is read. It may be on any device, and a tactic must not touch its data.
  FERRULE_INPUT_SHAPE = 8,
  FERRULE_INPUT_CHANNELS_LAST = 16
};

/// How a tensor of the shape [N, C, ...] lies in memory. The shape is the same in each.
enum {
  FERRULE_LAYOUT_PLANAR,
  /// As [N, ..., C]. The last axis's stride, the distance between pixels, may be more than C: the tensor may be some
  /// of the channels of another.
  FERRULE_LAYOUT_CHANNELS_LAST
};

/// Which layout an operator that has both would like.
enum { FERRULE_PREFER_AS_INPUTS, FERRULE_PREFER_CHANNELS_LAST };

typedef struct FerruleInputSpec {
  const char* name;
  uint64_t types;
  int32_t rank;
  int32_t flags;
  int32_t stridedAxes;  ///< How many leading axes may have any stride that is not negative. The rest are dense.
} FerruleInputSpec;

typedef struct FerruleInput {
  int32_t index;
  int32_t type;  ///< 0 where an optional input is absent.
  int32_t rank;
  const FerruleExpr* shape[FERRULE_MAX_RANK];
  const FerruleExpr* strides[FERRULE_MAX_RANK];  ///< In elements; of the strided axes alone.
  const FerruleExpr* value;                      ///< Of an int64 scalar.
  const DLTensor* constant;                      ///< On the host, where the input is a constant of the model.
} FerruleInput;

typedef struct FerruleOutputSpec {
  const char* name;
  int32_t type;
  int32_t rank;
  const FerruleExpr* const* shape;
  /// An input whose memory and contents this output starts with, or NULL. The host copies where it must.
  const FerruleInput* alias;
} FerruleOutputSpec;

/// What the host may do with an output to spare copies and memory. It need do none of it.
typedef struct FerruleOutputTraits {
  int32_t layout;
  int32_t isStrided;    ///< Whether the tactics write it with any strides, so that `layout` is only their wish.
  uint64_t overwrites;  ///< A bit for each input whose memory it may take, if the two are laid out alike.
  /// Where `viewCondition` is not 0, the output is elements of this input, from `viewOffset` on and `viewStrides`
  /// apart. If that holds for every output, the host may use those views and run no tactic. NULL for no view.
  const FerruleInput* viewed;
  const FerruleExpr* viewOffset;
  const FerruleExpr* const* viewStrides;
  const FerruleExpr* viewCondition;
} FerruleOutputTraits;

/// Kernels. With `source` they are portable, and with `functions` too they run on the CPU; with `ptx` or `cubin` alone
/// they are for CUDA.
typedef struct FerruleModule {
  const char* name;
  const char* source;
  const char* ptx;
  const void* cubin;
  size_t cubinSize;
  const struct TVMFuncRegistry* functions;  ///< See cpu_launch.h.
} FerruleModule;

/// One way to compute an operator: `run`, or without it the tactic's launches in order.
typedef struct FerruleTactic {
  const char* name;
  const char* scheme;  ///< "cpu", "cuda" or "opencl". Without `run`, NULL is every device that takes the module.
  FerruleRun run;
  const FerruleModule* module;   ///< Must live as long as the instance.
  const FerruleExpr* workspace;  ///< Bytes; NULL is none.
  const FerruleExpr* const* values;
  size_t valueCount;
  /// What the device must have, or NULL: the least architecture, as "sm_80", or a processor's features, as "avx2 fma".
  const char* needs;
} FerruleTactic;

enum {
  FERRULE_ARG_INPUT,  ///< A pointer, NULL where the input is absent; a scalar input is passed by value.
  FERRULE_ARG_OUTPUT,
  FERRULE_ARG_WORKSPACE,
  FERRULE_ARG_REPORT,
  FERRULE_ARG_INT32,
  FERRULE_ARG_INT64,
  FERRULE_ARG_FLOAT32
};

typedef struct FerruleArg {
  int32_t kind;
  int32_t index;            ///< Of an input or output.
  const FerruleExpr* expr;  ///< Of an integer.
  float real;
} FerruleArg;

/// Collects what an operator declares. The first error sticks, so only `input`'s status needs a check.
typedef struct FerruleDefinition {
  FerruleExprPool* pool;
  const FerruleExpr* workers;  ///< What `FerruleCall::workers` will be.
  size_t inputCount;           ///< How many inputs the node lists.
  /// Declares the next input and describes it.
  FerruleStatus (*input)(struct FerruleDefinition* self, const FerruleInputSpec* spec, FerruleInput* result);
  /// Declares the next output.
  FerruleStatus (*output)(struct FerruleDefinition* self, const FerruleOutputSpec* spec);
  /// Declares the next data-dependent size, which the tactic writes into the report. It may stand as a whole
  /// dimension of outputs; in launches and workspaces it means `bound`.
  const FerruleExpr* (*size)(struct FerruleDefinition* self, const FerruleExpr* bound);
  /// Refuses, with `message`, every shape at which `condition` is 0.
  FerruleStatus (*require)(struct FerruleDefinition* self, const FerruleExpr* condition, const char* message);
  /// Declares a fault and gives its code: 1, then 2, and so on. `{}` in `message` stands for the detail.
  int32_t (*fault)(struct FerruleDefinition* self, const char* message);
  /// Declares the next tactic. The first that suits a device is its default.
  FerruleStatus (*tactic)(struct FerruleDefinition* self, const FerruleTactic* tactic);
  /// Appends a launch to the latest tactic.
  FerruleStatus (*launch)(struct FerruleDefinition* self, const char* kernel, const FerruleLaunchParams* params,
                          const FerruleArg* args, size_t argCount);

  // From version 2 on.
  size_t outputCount;  ///< How many outputs the node lists; 0 in a call without a model.
  /// Says that the operator has both layouts, and gives the one to declare its tensors in.
  int32_t (*chooseLayout)(struct FerruleDefinition* self, int32_t preference);
  /// Adds to the latest output, and gives a formula for each of its strides.
  FerruleStatus (*outputTraits)(struct FerruleDefinition* self, const FerruleOutputTraits* traits,
                                const FerruleExpr** strides);
  /// One number of a list. It is a constant where the list is one.
  const FerruleExpr* (*element)(struct FerruleDefinition* self, int32_t input, int64_t index);
  /// Says that the first output holds the input, from `start` on along `axis`, so that the host may have it computed
  /// there. Gives a formula that is 1 if it was: the tactic must then not copy it.
  const FerruleExpr* (*part)(struct FerruleDefinition* self, int32_t input, int32_t axis, const FerruleExpr* start);
  /// Estimates the latest tactic's time, in any unit that the operator's other tactics share.
  FerruleStatus (*cost)(struct FerruleDefinition* self, const FerruleExpr* estimate);
  /// For a data-dependent size whose worst case is far above the usual. It starts at 0. If a native tactic on the CPU
  /// reports a size above its bound, the host raises this to at least that size, and runs the tactic again. For any
  /// other tactic it is huge.
  const FerruleExpr* room;
} FerruleDefinition;

enum { FERRULE_FIELD_INT, FERRULE_FIELD_FLOAT, FERRULE_FIELD_STRING, FERRULE_FIELD_INTS, FERRULE_FIELD_FLOATS };

/// `data` points at `count` int64s, floats or bytes. A string that the host passes also ends in a NUL.
typedef struct FerruleField {
  const char* name;
  int32_t type;
  int32_t required;
  const void* data;
  size_t count;
} FerruleField;

/// What an instance is told before its first run.
typedef struct FerrulePreparation {
  const DLTensor* inputs;  ///< As for `FerruleOperator::prepare`.
  size_t inputCount;
  const char* tactic;  ///< The only one that this instance will run.
  DLDevice device;
  /// A 0 for each input. A 1 says that the instance will not read that constant again, and can `restore` it.
  int32_t* released;
} FerrulePreparation;

typedef struct FerruleOutputType {
  int32_t type;  ///< 0 for that of the input `like`.
  int32_t like;
} FerruleOutputType;

/// What an operator takes and gives, whatever its fields are.
typedef struct FerruleSchema {
  const FerruleInputSpec* inputs;
  size_t inputCount;
  const FerruleOutputType* outputs;
  size_t outputCount;
} FerruleSchema;

typedef struct FerruleOperator {
  const FerruleField* fields;  ///< With their defaults.
  size_t fieldCount;
  /// `fields` has every declared field, in order and in its declared type. NULL makes a NULL instance.
  FerruleStatus (*create)(const FerruleHost* host, const FerruleField* fields, void** instance);
  void (*destroy)(void* instance);
  /// Declares the operator for one set of input types and ranks, or refuses it. Must be thread-safe.
  FerruleStatus (*define)(const void* instance, FerruleDefinition* definition);
  /// Optional; called once, before the first run. `inputs` are on the host and outlive the instance; `ndim` is -1
  /// for each that is not a constant.
  FerruleStatus (*prepare)(void* instance, const DLTensor* inputs, size_t inputCount);
  /// Optional; the groups of ONNX nodes that it replaces, as functions in ONNX's text syntax.
  const char* patterns;

  // From version 2 on; each is optional.
  /// Called in place of `prepare`.
  FerruleStatus (*prepareTactic)(void* instance, const FerrulePreparation* preparation);
  /// Writes the bytes of a constant that it released, exactly as they were, when the engine is saved. Thread-safe.
  FerruleStatus (*restore)(const void* instance, size_t input, void* bytes);
  /// For other runtimes, which must know this before they have a node. Without it, `define` is tried on many inputs.
  const FerruleSchema* schema;
} FerruleOperator;

// ------------------------------------------------------------------------------------------------------ Delegates

/// A thread pool. `run` calls `work` once for each worker below `count`, at once where it can, and waits.
typedef struct FerruleThreads {
  void* pool;
  int32_t count;
  void (*run)(void* pool, int32_t count, void (*work)(void* user, size_t worker), void* user);
} FerruleThreads;

typedef struct FerruleGuestCall {
  const DLTensor* inputs;  ///< Dense.
  FerruleThreads threads;
  /// Gives the memory of an output.
  FerruleStatus (*output)(struct FerruleGuestCall* call, size_t index, const int64_t* shape, int32_t rank, void** data);
  void* stream;  ///< The CUstream of a guest that is on a GPU.
} FerruleGuestCall;

#define FERRULE_GUEST_DOMAIN "ferrule.guest"

/// A node of Ferrule's that another runtime runs: the one of type `opType` in FERRULE_GUEST_DOMAIN.
typedef struct FerruleGuest {
  const char* opType;
  const int32_t* inputTypes;
  size_t inputCount;
  const int32_t* outputTypes;
  size_t outputCount;
  FerruleStatus (*run)(const struct FerruleGuest* self, FerruleGuestCall* call);  ///< Thread-safe.
  DLDevice device;              ///< Where its tensors are: on the host, or on the part's device.
  const int32_t* inputsOnHost;  ///< For each input, whether it stays on the host all the same.
} FerruleGuest;

typedef struct FerruleWeight {
  const char* name;
  DLTensor tensor;
} FerruleWeight;

/// A part of a model. The guests and the weights' data outlive the instance.
typedef struct FerrulePart {
  const void* model;  ///< An ONNX ModelProto, whose external initializers are `weights`.
  size_t modelSize;
  const FerruleWeight* weights;
  size_t weightCount;
  const FerruleGuest* const* guests;
  size_t guestCount;
  const char* const* inputNames;
  size_t inputCount;
  const char* const* outputNames;
  size_t outputCount;
  int32_t threads;
  int32_t alone;        ///< Whether the part is the whole engine. If not, its threads should rest between runs.
  const char* runtime;  ///< The path of the runtime's library, or NULL for the delegate's own.
  DLDevice device;      ///< Where its inputs and results are, and where it should compute. The weights are on the host.
  void* stream;         ///< On a GPU, the CUstream to compute on. It outlives the instance.

  // From version 2 on.
  int32_t asWritten;  ///< Whether to run each node as it stands, with none fused or folded.
} FerrulePart;

/// A dense tensor on the part's device. Where `data` is set before a run, the delegate writes there. Otherwise it fills
/// all of this, and the host calls `release(owner)` when it is done, which may be after the instance is destroyed.
typedef struct FerruleResult {
  void* data;
  int32_t type;
  int32_t rank;
  int64_t shape[FERRULE_MAX_RANK];
  void* owner;
  void (*release)(void* owner);
} FerruleResult;

typedef struct FerruleDelegate {
  FerruleStatus (*create)(const FerruleHost* host, const FerrulePart* part, void** instance);
  void (*destroy)(void* instance);
  /// Thread-safe. It returns when the results are complete. A value that is no tensor of numbers comes and goes as a
  /// uint8 vector on the host, which holds it in an OptionalProto of ONNX.
  FerruleStatus (*run)(const void* instance, const DLTensor* inputs, FerruleResult* outputs);
  /// Optional; whether, with this `FerrulePart::runtime`, it computes on a kind of device other than the CPU.
  int32_t (*computesOn)(const char* runtime, DLDeviceType type);
} FerruleDelegate;

// ------------------------------------------------------------------------------------------------------ Libraries

/// Has exactly one of `op` and `delegate`. Namespace, name and version take at most 1,024 bytes each, NUL included.
typedef struct FerruleCreator {
  uint32_t abiVersion;
  const char* nameSpace;  ///< An operator's ONNX domain.
  const char* name;
  const char* version;
  const FerruleOperator* op;
  const FerruleDelegate* delegate;
  /// The devices that it runs on, as "cpu:// cuda://*". NULL says nothing: an operator's tactics then decide alone.
  const char* uris;
} FerruleCreator;

typedef struct FerruleLibrary {
  uint32_t abiVersion;
  const FerruleCreator* const* creators;
  size_t creatorCount;
  /// Optional; called each time that a registry loads the library.
  FerruleStatus (*load)(const FerruleHost* host);
} FerruleLibrary;

/// A plugin library's one entry point. What it returns must live until the library is unmapped.
FERRULE_PLUGIN_EXPORT const FerruleLibrary* ferrulePluginLibrary(void);

#ifdef __cplusplus
}
#endif

#endif  // FERRULE_ABI_H_

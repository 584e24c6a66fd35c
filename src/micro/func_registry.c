/// The function registry as linkable symbols, for code that was compiled against TVM's own header.
#define FERRULE_FUNC_REGISTRY_LINKAGE __attribute__((visibility("default")))
#include <ferrule/func_registry.h>

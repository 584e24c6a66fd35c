/// A hash index over a function registry, which finds a name in the same time among any number of them.
///
/// Plain C that needs no heap and no library. Its slots are the caller's; C++ can fill them at compile time.
#ifndef FERRULE_FUNC_INDEX_H_
#define FERRULE_FUNC_INDEX_H_

#include "func_registry.h"

#ifdef __cplusplus
#define FERRULE_CONSTEXPR constexpr
#else
#define FERRULE_CONSTEXPR
#endif

// NOLINTBEGIN(modernize-use-nullptr): the language is C.

typedef struct FerruleFuncSlot {
  uint32_t offset;  ///< Of the name in the registry's `names`; 0 in an empty slot.
  uint16_t check;   ///< Bits of the name's hash.
  tvm_function_index_t index;
} FerruleFuncSlot;

/// How many slots an index of `count` names needs at least. More make it a little faster.
#define FERRULE_FUNC_INDEX_SLOTS(count) (2 * (size_t)(count) + 1)

/// It borrows the registry and the slots. Names that were added to the registry after it was made are still found, by
/// the plain lookup.
typedef struct FerruleFuncIndex {
  const TVMFuncRegistry* registry;
  const FerruleFuncSlot* slots;
  uint32_t slotCount;
  uint16_t nameCount;
} FerruleFuncIndex;

/// The slot that holds `name`, or else the empty one where it would go, with its check in `*check`.
static inline FERRULE_CONSTEXPR uint32_t ferruleProbeSlots(const char* names, const FerruleFuncSlot* slots,
                                                           uint32_t slotCount, const char* name, uint16_t* check) {
  uint32_t hash = 0;
  for (const char* each = name; *each != '\0'; ++each) hash = hash * 257 + (unsigned char)*each;
  hash = (hash ^ hash >> 15) * 0x9E3779B1U;
  *check = (uint16_t)(hash ^ hash >> 16);
  uint32_t place = (uint32_t)((uint64_t)hash * slotCount >> 32);
  for (; slots[place].offset != 0; place = place + 1 < slotCount ? place + 1 : 0) {
    if (slots[place].check != *check) continue;
    const char* held = names + slots[place].offset;
    size_t i = 0;
    while (held[i] == name[i] && name[i] != '\0') ++i;
    if (held[i] == name[i]) break;
  }
  return place;
}

static inline FERRULE_CONSTEXPR void ferruleFillSlots(const char* names, uint16_t count, FerruleFuncSlot* slots,
                                                      uint32_t slotCount) {
  for (uint32_t place = 0; place < slotCount; ++place) slots[place].offset = 0;
  uint32_t offset = sizeof count;
  for (tvm_function_index_t index = 0; index < count; ++index, ++offset) {
    FerruleFuncSlot slot = {offset, 0, index};
    FerruleFuncSlot* place = slots + ferruleProbeSlots(names, slots, slotCount, names + offset, &slot.check);
    if (place->offset == 0) *place = slot;
    while (names[offset] != '\0') ++offset;
  }
}

/// Indexes the names that `registry` has now. Gives kTvmErrorBufferTooSmall, and changes nothing, for too few slots.
static inline tvm_crt_error_t ferruleFuncIndexCreate(FerruleFuncIndex* index, const TVMFuncRegistry* registry,
                                                     FerruleFuncSlot* slots, uint32_t slotCount) {
  const uint16_t count = TVMFuncRegistry_GetNumFuncs(registry);
  if (slotCount < FERRULE_FUNC_INDEX_SLOTS(count)) return kTvmErrorBufferTooSmall;
  ferruleFillSlots(registry->names, count, slots, slotCount);
  const FerruleFuncIndex made = {registry, slots, slotCount, count};
  *index = made;
  return kTvmErrorNoError;
}

/// Gives what `TVMFuncRegistry_Lookup` gives.
static inline tvm_crt_error_t ferruleFuncIndexLookup(const FerruleFuncIndex* index, const char* name,
                                                     tvm_function_index_t* functionIndex) {
  if (name == NULL || name[0] == '\0') return kTvmErrorFunctionNameNotFound;
  const uint16_t count = TVMFuncRegistry_GetNumFuncs(index->registry);
  uint16_t check = 0;
  const FerruleFuncSlot* slot =
      index->slots + ferruleProbeSlots(index->registry->names, index->slots, index->slotCount, name, &check);
  if (slot->offset != 0 && slot->index < count) {
    *functionIndex = slot->index;
    return kTvmErrorNoError;
  }
  return count > index->nameCount ? TVMFuncRegistry_Lookup(index->registry, name, functionIndex)
                                  : kTvmErrorFunctionNameNotFound;
}

// NOLINTEND(modernize-use-nullptr)

#ifdef __cplusplus
namespace ferrule {

/// The slots for a constant table of `Count` names, filled by the compiler:
///
///     constexpr ferrule::FuncSlots<2> kSlots(kNames);
///     constexpr FerruleFuncIndex kIndex = kSlots.indexOf(kRegistry);
template <uint16_t Count>
class FuncSlots {
 public:
  constexpr explicit FuncSlots(const char* names) { ferruleFillSlots(names, Count, slots_, kSlotCount); }

  constexpr FerruleFuncIndex indexOf(const TVMFuncRegistry& registry) const {
    return {&registry, slots_, kSlotCount, Count};
  }

 private:
  static constexpr uint32_t kSlotCount = FERRULE_FUNC_INDEX_SLOTS(Count);

  FerruleFuncSlot slots_[kSlotCount]{};
};

}  // namespace ferrule
#endif

#endif  // FERRULE_FUNC_INDEX_H_

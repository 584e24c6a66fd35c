/// The search behind func_registry.h: finds a name among packed, NUL-terminated ones, a chunk of bytes at a time.
///
/// A chunk's bytes become bits that mark the NULs, whose number gives the index. Only a name that ends in the same two
/// characters is compared. Chunks are aligned, so the bytes that they cover outside the table, which are ignored, lie
/// in a page or protection region that the table itself touches. A C library's strlen reads memory in the same way.
#ifndef FERRULE_NAME_SCAN_H_
#define FERRULE_NAME_SCAN_H_

#include <stddef.h>
#include <stdint.h>

// NOLINTBEGIN(modernize-use-nullptr): the language is C.

#define FERRULE_READS_WHOLE_CHUNKS __attribute__((no_sanitize_address, no_sanitize_thread))

#if defined(__SSE2__) && defined(__LP64__)

typedef uint64_t FerruleMarks;
enum { kFerruleChunkBytes = 64, kFerruleBitsPerMark = 1 };

/// Marks the chunk's bytes that equal `byte`, from the lowest bit up.
FERRULE_READS_WHOLE_CHUNKS static inline FerruleMarks ferruleMarkBytes(const char* chunk, char byte) {
  typedef char Bytes __attribute__((vector_size(16), may_alias));
  const Bytes* part = (const Bytes*)chunk;
  return (FerruleMarks)(uint16_t)__builtin_ia32_pmovmskb128((Bytes)(part[0] == byte)) |
         (FerruleMarks)(uint16_t)__builtin_ia32_pmovmskb128((Bytes)(part[1] == byte)) << 16 |
         (FerruleMarks)(uint16_t)__builtin_ia32_pmovmskb128((Bytes)(part[2] == byte)) << 32 |
         (FerruleMarks)(uint16_t)__builtin_ia32_pmovmskb128((Bytes)(part[3] == byte)) << 48;
}

/// Without POPCNT, the builtin is a library's call.
static inline size_t ferruleCountMarks(FerruleMarks marks) {
  marks -= marks >> 1 & 0x5555555555555555U;
  marks = (marks & 0x3333333333333333U) + (marks >> 2 & 0x3333333333333333U);
  return (size_t)((((marks + (marks >> 4)) & 0x0F0F0F0F0F0F0F0FU) * 0x0101010101010101U) >> 56);
}

#else

typedef unsigned long FerruleMarks;
enum { kFerruleChunkBytes = sizeof(FerruleMarks), kFerruleBitsPerMark = 8 };

FERRULE_READS_WHOLE_CHUNKS static inline FerruleMarks ferruleMarkBytes(const char* chunk, char byte) {
  typedef FerruleMarks Word __attribute__((may_alias));
  const FerruleMarks ones = (FerruleMarks)-1 / 255;
  FerruleMarks word = *(const Word*)chunk ^ ones * (unsigned char)byte;
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  word = (FerruleMarks)(__builtin_bswap64(word) >> (64 - 8 * sizeof word));
#endif
  return ~(((word & ones * 127) + ones * 127) | word) >> 7 & ones;
}

static inline size_t ferruleCountMarks(FerruleMarks marks) {
  return (marks * ((FerruleMarks)-1 / 255)) >> (8 * sizeof marks - 8);
}

#endif

static inline size_t ferruleNameLength(const char* name) {
#if __STDC_HOSTED__
  return __builtin_strlen(name);
#else
  size_t length = 0;
  while (name[length] != '\0') ++length;
  return length;
#endif
}

static inline const char* ferruleFirstMarked(const char* chunk, FerruleMarks marks) {
  return chunk + __builtin_ctzl(marks) / kFerruleBitsPerMark;
}

/// Whether the name whose NUL is at `nul`, in the table that starts at `first`, is `name`.
static inline int ferruleIsNameAt(const char* first, const char* nul, const char* name, size_t length) {
  if ((size_t)(nul - first) < length) return 0;
  const char* start = nul - length;
  if (start != first && start[-1] != '\0') return 0;
#if __STDC_HOSTED__
  return __builtin_memcmp(start, name, length) == 0;
#else
  while (length > 0 && start[length - 1] == name[length - 1]) --length;
  return length == 0;
#endif
}

/// The index of `name` among the `count` names from `first` on. If it is absent: `count`, and `*end` is past them all.
FERRULE_READS_WHOLE_CHUNKS static inline size_t ferruleScanNames(const char* first, size_t count, const char* name,
                                                                 const char** end) {
  enum { kStep = kFerruleBitsPerMark, kBits = kFerruleChunkBytes * kFerruleBitsPerMark };
  const size_t length = name != NULL ? ferruleNameLength(name) : 0;
  *end = first;
  if (count == 0 || length == 0) return count;
  const char last = name[length - 1];
  const char secondLast = name[length > 1 ? length - 2 : 0];
  const FerruleMarks anySecondLast = length > 1 ? 0 : (FerruleMarks)-1;

  const size_t skipped = (uintptr_t)first % kFerruleChunkBytes;
  FerruleMarks inside = (FerruleMarks)-1 << skipped * kStep;
  FerruleMarks earlierLasts = 0;
  FerruleMarks earlierSecondLasts = 0;
  size_t passed = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a compiler must not take the chunk for a part of the table.
  for (const char* chunk = (const char*)((uintptr_t)first - skipped);; chunk += kFerruleChunkBytes) {
    FerruleMarks nuls = ferruleMarkBytes(chunk, '\0') & inside;
    const FerruleMarks lasts = ferruleMarkBytes(chunk, last);
    const FerruleMarks secondLasts = ferruleMarkBytes(chunk, secondLast);
    FerruleMarks candidates = nuls & (lasts << kStep | earlierLasts >> (kBits - kStep)) &
                              (secondLasts << 2 * kStep | earlierSecondLasts >> (kBits - 2 * kStep) | anySecondLast);
    for (; candidates != 0; candidates &= candidates - 1) {
      const size_t index = passed + ferruleCountMarks(nuls & (candidates - 1) & ~candidates);
      if (index < count && ferruleIsNameAt(first, ferruleFirstMarked(chunk, candidates), name, length)) return index;
    }
    const size_t here = ferruleCountMarks(nuls);
    if (passed + here >= count) {
      while (++passed < count) nuls &= nuls - 1;
      *end = ferruleFirstMarked(chunk, nuls) + 1;
      return count;
    }
    passed += here;
    inside = (FerruleMarks)-1;
    earlierLasts = lasts;
    earlierSecondLasts = secondLasts;
  }
}

// NOLINTEND(modernize-use-nullptr)

#endif  // FERRULE_NAME_SCAN_H_

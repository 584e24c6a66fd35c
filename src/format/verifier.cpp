#include "format/verifier.hpp"

#include "format/format.hpp"

namespace {
thread_local size_t unclaimedBytes = 0;
}

/// FlatBuffers lets many offsets lead to one string or vector, each of which it then verifies and unpacks anew, and it
/// does not check a vector's alignment. It has no option for either, so this takes the place of the check that every
/// string and vector passes, in the one verifier that nothing else uses. The writer shares none of them.
template <>
template <>  // NOLINTBEGIN(readability-identifier-naming): the library's names.
bool flatbuffers::SizeVerifier::VerifyVectorOrString<flatbuffers::uoffset_t>(const uint8_t* const vec,
                                                                             const size_t elem_size,
                                                                             size_t* const end) const {
  // NOLINTEND(readability-identifier-naming)
  const size_t start = vec - buf_;
  if (!Verify<uoffset_t>(start)) return false;
  const size_t elementBytes = elem_size * ReadScalar<uoffset_t>(vec);
  const size_t bytes = sizeof(uoffset_t) + elementBytes;
  const bool isAligned = elementBytes == 0 || elem_size % 8 != 0 || (start + sizeof(uoffset_t)) % 8 == 0;
  if (!isAligned || bytes > unclaimedBytes) return false;
  unclaimedBytes -= bytes;
  if (end != nullptr) *end = start + bytes;
  return Verify(start, bytes);
}

bool ferrule::detail::isSoundDescription(ByteView bytes) {
  unclaimedBytes = bytes.size();
  flatbuffers::SizeVerifier::Options options;
  options.max_tables = bytes.size() / sizeof(flatbuffers::soffset_t);
  flatbuffers::SizeVerifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), options);
  return format::VerifyEngineBuffer(verifier);
}

/// The operators that permute or repeat axes.
#pragma once

#include <string>

#include "common/operator.hpp"

namespace ferrule::dense {

struct Transpose : Dense {
  static constexpr const char* kName = "Transpose";
  Ints perm;

  void fields(FieldList& field) { field("perm", perm); }
  void define(Definition& op) const;
};

struct Expand : Dense {
  static constexpr const char* kName = "Expand";
  static constexpr const char* kVersion = "8";
  void define(Definition& op) const;
};

struct Tile : Dense {
  static constexpr const char* kName = "Tile";
  static constexpr const char* kVersion = "6";
  void define(Definition& op) const;
};

/// Moves square blocks of pixels out of the channels, or into them.
struct MoveBlocks : Family {
  enum { kToSpace, kToDepth };
  int64_t blockSize = 0;
  std::string mode = "DCR";

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"DepthToSpace", "1", kToSpace}, {"SpaceToDepth", "1", kToDepth}};
    return kVariants;
  }

  void fields(FieldList& field) {
    field.required("blocksize", blockSize);
    field("mode", mode);
  }

  void define(Definition& op) const;
};

}  // namespace ferrule::dense

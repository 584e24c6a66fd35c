#pragma once

#include <ferrule/device.hpp>
#include <ferrule/engine.hpp>

#include <cstdint>
#include <filesystem>
#include <vector>

#include "core/files.hpp"
#include "format/format.hpp"

namespace ferrule::detail {

/// An engine file in memory, verified: every index in its description is in range.
class FERRULE_API EngineFile {
 public:
  static constexpr uint32_t kVersion = 2;

  explicit EngineFile(Blob bytes);
  /// Refuses what is no engine before it reads the rest.
  static EngineFile read(const std::filesystem::path& path);
  static bool hasMagic(ByteView start);
  /// Fills in `description.segments`.
  static Blob write(format::EngineT& description, const std::vector<Blob>& segments);

  /// Of the bytes. The description is always in the current format.
  uint32_t version() const { return version_; }
  const Blob& bytes() const { return bytes_; }
  const format::EngineT& description() const { return description_; }
  ByteView segment(int32_t index) const;

  /// Absent where the value is no constant, or -1.
  Tensor constant(int32_t value) const;
  std::vector<TensorSpec> specs(const std::vector<format::PortT>& ports) const;
  transport::KernelCode kernelCode(const format::ModuleT& module) const;
  /// Whether the bytes are still those that were read.
  bool isIntact() const;

  /// Throws unless `plan` reads and writes the types of the node's tensors.
  void requireFit(const format::NodeT& node, const Plan& plan) const;

 private:
  void verifyDescription() const;
  void verifyNode(const format::NodeT& node, const format::TargetT& target) const;
  void verifyPart(const format::PartT& part, const format::TargetT& target) const;

  Blob bytes_;
  ByteView data_;
  uint32_t version_ = 0;
  format::EngineT description_;
};

}  // namespace ferrule::detail

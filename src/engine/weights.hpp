#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/fork.hpp"
#include "definition/instance.hpp"
#include "format/engine_file.hpp"

namespace ferrule::detail {

/// Gives back to the system the pages of the constants that every reader has rearranged, and has those readers write
/// them again whenever the engine's file is needed.
class Weights {
 public:
  /// `file` must outlive it, and be no other engine's.
  Weights(const EngineFile& file, const format::TargetT& target);

  /// Says that one input of a node, which is the constant `value`, will not be read again. Only while loading.
  void release(int32_t value, std::shared_ptr<const Instance> reader, size_t input);

  /// Calls `read` while the file is whole. With `keepsWhole`, it stays so. Thread-safe.
  void withFile(const std::function<void(ByteView)>& read, bool keepsWhole);

 private:
  struct Released {
    int32_t segment;
    std::shared_ptr<const Instance> reader;
    size_t input;
  };

  void addReaders(const std::vector<int32_t>& values);
  void restore();
  void discard();

  const EngineFile& file_;
  std::vector<size_t> readersLeft_;  ///< By segment.
  std::vector<Released> released_;
  ForkSafe<std::mutex> mutex_;
  bool isWhole_ = true;
  bool staysWhole_ = false;
};

}  // namespace ferrule::detail

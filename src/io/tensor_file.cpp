#include <ferrule/tensor_file.hpp>

#include "core/fail.hpp"
#include "io/formats.hpp"

namespace ferrule {

Tensor readTensor(const std::filesystem::path& path) {
  const detail::Blob file = detail::InputFile(path).readAll();
  const std::string_view start = detail::textOf(file.view());
  try {
    if (start.starts_with("\x93NUMPY")) return detail::decodeNpy(file);
    if (start.starts_with("\xFF\xD8\xFF")) return detail::decodeJpeg(file.view());
    if (start.starts_with("\x89PNG")) return detail::decodePng(file.view());
    detail::fail(ErrorCode::kInvalidArgument, "it is no .npy file, JPEG or PNG");
  } catch (...) {
    detail::rethrowWith(ErrorCode::kInvalidArgument, "cannot read " + path.string());
  }
}

}  // namespace ferrule

#include <ferrule/tensor_file.hpp>

#include "core/fail.hpp"
#include "io/formats.hpp"

namespace ferrule {

Tensor readTensor(const std::filesystem::path& path) {
  const detail::InputFile file(path);
  const std::string start(detail::textOf(file.readStart(8).view()));
  try {
    if (detail::isNpy(file)) return detail::decodeNpy(file.readAll());
    if (start.starts_with("\xFF\xD8\xFF")) return detail::decodeJpeg(file.readAll().view());
    if (start.starts_with("\x89PNG")) return detail::decodePng(file.readAll().view());
    if (start.starts_with("PK\3\4"))
      detail::fail(ErrorCode::kInvalidArgument, "it is an archive, as .npz is; save each array with numpy.save");
    detail::fail(ErrorCode::kInvalidArgument, "it is no .npy file, JPEG or PNG");
  } catch (...) {
    detail::rethrowWith(ErrorCode::kInvalidArgument, "cannot read " + path.string());
  }
}

}  // namespace ferrule

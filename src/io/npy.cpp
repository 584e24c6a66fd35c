#include <fmt/ranges.h>
#include <ferrule/tensor_file.hpp>

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "core/numbers.hpp"
#include "io/formats.hpp"

namespace ferrule {
namespace detail {
namespace {

constexpr size_t kPrefixBytes = 8;  // The magic and the version.

[[noreturn]] void refuse(std::string_view why) {
  fail(ErrorCode::kInvalidArgument, "{}", why);
}

/// NumPy's name for a type, without the byte order: "f4". Empty for a type that it lacks.
std::string codeOf(DataType type) {
  constexpr std::string_view kKinds = "iuf   b";  // By DLDataTypeCode.
  const char kind = kKinds[toDLPack(type).code];
  return type == DataType::kNone || kind == ' ' ? "" : kind + std::to_string(sizeOf(type));
}

/// What follows a key in the header, which is a Python dict.
std::string_view valueOf(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) refuse(fmt::format("its header has no {}", key));
  return header.substr(start);
}

DataType typeIn(std::string_view descr) {
  const std::string_view code = descr.substr(std::min<size_t>(2, descr.size()), descr.find(descr[0], 1) - 2);
  for (int32_t i = 1; i <= FERRULE_BFLOAT16; ++i) {
    if (!code.empty() && code == codeOf(fromOnnx(i))) return fromOnnx(i);
  }
  refuse(fmt::format("its elements are {}, not numbers of a type that Ferrule has", descr.substr(0, descr.find(','))));
}

Shape shapeIn(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos) refuse("its shape is damaged");
  text = text.substr(1, text.find(')') - 1);
  std::vector<int64_t> dims;
  for (size_t start = 0; (start = text.find_first_not_of(", L", start)) != std::string_view::npos;) {
    const auto [stop, error] = std::from_chars(text.data() + start, text.data() + text.size(), dims.emplace_back());
    if (error != std::errc()) refuse("its shape is damaged");
    start = stop - text.data();
  }
  return Shape(dims);
}

}  // namespace

Tensor decodeNpy(const Blob& file) {
  const std::string_view text = textOf(file.view());
  if (text.size() < kPrefixBytes + 4) refuse("it is cut short");
  const DataType lengthType = text[6] == 1 ? DataType::kUInt16 : DataType::kUInt32;
  const size_t headerStart = kPrefixBytes + sizeOf(lengthType);
  const size_t dataStart = headerStart + readInteger(text.data() + kPrefixBytes, lengthType);
  if (dataStart > text.size()) refuse("it is cut short");
  const std::string_view header = text.substr(headerStart, dataStart - headerStart);

  const std::string_view descr = valueOf(header, "descr");
  const DataType type = typeIn(descr);
  const Shape shape = shapeIn(valueOf(header, "shape"));
  if (byteSizeOf(type, shape) > text.size() - dataStart) refuse("it is cut short");
  const Tensor stored(file.data() + dataStart, type, shape, kHost, file.owner);
  for (size_t i = 0; descr[1] == '>' && i < stored.byteSize(); i += sizeOf(type)) {
    std::ranges::reverse(std::span(file.data() + dataStart + i, sizeOf(type)));
  }
  if (!valueOf(header, "fortran_order").starts_with("True"))
    return dataStart % sizeOf(type) == 0 ? stored : stored.copyTo("cpu://");

  Shape strides = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = axis == 0 ? 1 : strides[axis - 1] * shape[axis - 1];
  DLTensor view = stored.dlpack();
  view.strides = &strides[0];
  return Tensor(view).copyTo("cpu://");
}

}  // namespace detail

void writeNpy(const std::filesystem::path& path, const Tensor& tensor) {
  Tensor dense = tensor.onHost() && tensor.isDense() ? tensor : tensor.copyTo("cpu://");
  dense.wait();
  if (dense.type() == DataType::kBFloat16) {
    const Tensor narrow = std::exchange(dense, Tensor::empty(DataType::kFloat32, dense.shape()));
    for (size_t i = 0; i < dense.count(); ++i) {
      dense.data<float>()[i] =
          static_cast<float>(detail::readReal(static_cast<uint16_t*>(narrow.data()) + i, narrow.type()));
    }
  }
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", detail::codeOf(dense.type()),
                  fmt::join(dense.shape(), ", "), dense.shape().size() == 1 ? "," : "");
  header.append(63 - (detail::kPrefixBytes + 2 + header.size()) % 64, ' ').append("\n");
  const std::string prefix = std::string("\x93NUMPY\x01\0", detail::kPrefixBytes) +
                             static_cast<char>(header.size() % 256) + static_cast<char>(header.size() / 256);
  detail::writeFileAtomically(path, {detail::bytesOf(prefix),
                                     detail::bytesOf(header),
                                     {static_cast<const std::byte*>(dense.data()), dense.byteSize()}});
}

}  // namespace ferrule

#include <libexif/exif-data.h>
#include <png.h>

#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

// These need FILE to be declared, and the second needs the first.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/fail.hpp"
#include "io/formats.hpp"

namespace ferrule::detail {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 28;
/// Each scan of a progressive JPEG costs a pass over the image, and may take a few bytes.
constexpr int kMostScans = 500;
constexpr std::string_view kExifHeader("Exif\0\0", 6);

int orientationIn(ByteView bytes) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()), exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  return entry != nullptr && entry->size >= 2 ? exif_get_short(entry->data, exif_data_get_byte_order(exif.get())) : 1;
}

/// Turns an image as an EXIF block says.
Tensor upright(const Tensor& image, ByteView bytes) {
  const int orientation = orientationIn(bytes);
  if (orientation < 2 || orientation > 8) return image;
  Shape shape = image.shape();
  Shape strides = image.strides();
  DLTensor view = image.dlpack();
  const auto flip = [&](size_t axis) {
    view.byte_offset += (shape[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  };
  if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) flip(1);
  if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) flip(2);
  if (orientation >= 5) {
    std::swap(shape[1], shape[2]);
    std::swap(strides[1], strides[2]);
  }
  view.shape = &shape[0];
  view.strides = &strides[0];
  return Tensor(view).copyTo("cpu://");
}

Tensor allocateImage(int64_t height, int64_t width) {
  if (height * width > kMostPixels) {
    fail(ErrorCode::kInvalidArgument, "it is {} by {} pixels, and the limit is {} in all", width, height, kMostPixels);
  }
  return Tensor::empty(DataType::kUInt8, {1, height, width, 3});
}

/// libpng reports errors by `longjmp`, so each of its calls runs in a frame that has nothing to destroy.
class PngReader {
 public:
  explicit PngReader(ByteView file)
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, onError, [](png_structp, png_const_charp) {})),
        info(png_create_info_struct(png)),
        rest_(file) {
    png_set_read_fn(png, this, onRead);
  }
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  template <class Calls>
  void run(const Calls& calls) {
    if (info == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png)) != 0) fail(ErrorCode::kInvalidArgument, "the PNG is damaged: {}", error_.data());
    calls();
  }

  png_structp png;
  png_infop info;

 private:
  static void onError(png_structp png, png_const_charp message) {
    auto& error = static_cast<PngReader*>(png_get_error_ptr(png))->error_;
    std::strncpy(error.data(), message, error.size() - 1);
    png_longjmp(png, 1);
  }

  static void onRead(png_structp png, png_bytep to, size_t size) {
    ByteView& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (size > rest.size()) png_error(png, "it is cut short");
    std::memcpy(to, rest.data(), size);
    rest = rest.subspan(size);
  }

  ByteView rest_;
  std::array<char, 256> error_{};
};

/// The same for libjpeg.
struct JpegReader : jpeg_decompress_struct {
  JpegReader() : jpeg_decompress_struct{} {
    err = jpeg_std_error(&errors);
    errors.error_exit = [](j_common_ptr self) { std::longjmp(of(self).failure, 1); };
    errors.emit_message = [](j_common_ptr self, int level) {
      if (level < 0 && !isHarmless(self->err->msg_code)) self->err->error_exit(self);
    };
    monitor.progress_monitor = [](j_common_ptr self) {
      if (of(self).input_scan_number > kMostScans) self->err->error_exit(self);
    };
  }
  ~JpegReader() { jpeg_destroy_decompress(this); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  template <class Calls>
  void run(const Calls& calls) {
    if (setjmp(failure) != 0) throwFailure();
    calls();
  }

  [[noreturn]] void throwFailure() {
    if (errors.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (input_scan_number > kMostScans) fail(ErrorCode::kInvalidArgument, "it has more than {} scans", kMostScans);
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors.format_message(reinterpret_cast<j_common_ptr>(this), message.data());
    fail(ErrorCode::kInvalidArgument, "the JPEG cannot be decoded: {}", message.data());
  }

  static JpegReader& of(j_common_ptr self) {
    return *static_cast<JpegReader*>(reinterpret_cast<j_decompress_ptr>(self));
  }

  /// Cameras write such files, whose pixels are whole. After any other warning libjpeg would make pixels up.
  static bool isHarmless(int code) {
    return code == JWRN_EXTRANEOUS_DATA || code == JWRN_NOT_SEQUENTIAL || code == JWRN_JFIF_MAJOR;
  }

  jpeg_error_mgr errors{};
  jpeg_progress_mgr monitor{};
  std::jmp_buf failure{};
};

}  // namespace

Tensor decodeJpeg(ByteView file) {
  JpegReader reader;
  reader.run([&] {
    jpeg_create_decompress(&reader);
    reader.progress = &reader.monitor;
    jpeg_mem_src(&reader, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_save_markers(&reader, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&reader, TRUE);
  });
  Tensor image = allocateImage(reader.image_height, reader.image_width);
  const bool isCmyk = reader.out_color_space == JCS_CMYK;
  if (!isCmyk) reader.out_color_space = JCS_RGB;
  std::vector<uint8_t> inks(isCmyk ? 4 * size_t{reader.image_width} : 0);
  auto* const pixels = image.data<uint8_t>();
  reader.run([&] {
    jpeg_start_decompress(&reader);
    while (reader.output_scanline < reader.output_height) {
      uint8_t* row = pixels + reader.output_scanline * size_t{reader.output_width} * 3;
      uint8_t* decoded = isCmyk ? inks.data() : row;
      jpeg_read_scanlines(&reader, &decoded, 1);
      // As Adobe stores inks, 255 is none.
      for (size_t i = 0; i < inks.size() / 4 * 3; ++i)
        row[i] = (inks[i / 3 * 4 + i % 3] * inks[i / 3 * 4 + 3] + 127) / 255;
    }
  });
  // XMP is in such a segment too.
  for (const jpeg_marker_struct* marker = reader.marker_list; marker != nullptr; marker = marker->next) {
    const ByteView segment = std::as_bytes(std::span(marker->data, marker->data_length));
    if (textOf(segment).starts_with(kExifHeader)) return upright(image, segment);
  }
  return image;
}

Tensor decodePng(ByteView file) {
  PngReader reader(file);
  png_structp png = reader.png;
  reader.run([&] {
    // Text and colour profiles are compressed, and could unpack to gigabytes.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png, reader.info);
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    png_set_interlace_handling(png);
    png_read_update_info(png, reader.info);
  });
  Tensor image = allocateImage(png_get_image_height(png, reader.info), png_get_image_width(png, reader.info));
  std::vector<png_bytep> rows(image.shape()[1]);
  for (size_t y = 0; y < rows.size(); ++y) rows[y] = image.data<uint8_t>() + y * image.strides()[1];
  reader.run([&] {
    png_read_image(png, rows.data());
    png_read_end(png, reader.info);
  });
  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(png, reader.info, &size, &exif) == 0) return image;
  return upright(image, bytesOf(std::string(kExifHeader).append(reinterpret_cast<const char*>(exif), size)));
}

}  // namespace ferrule::detail

#include <fmt/ranges.h>
#include <ferrule/tensor_file.hpp>

#include <algorithm>
#include <set>

#include "check/check_case.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/numbers.hpp"
#include "core/words.hpp"

namespace ferrule::detail {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int kDeepest = 2 * kMaxRank;
constexpr uint64_t kLargestFile = 64 << 20;

void requireKeys(const Json& object, const std::set<std::string>& known) {
  if (!object.is_object()) fail(ErrorCode::kInvalidArgument, "it must be an object with {}", fmt::join(known, ", "));
  for (const auto& [key, value] : object.items()) {
    if (!known.contains(key))
      fail(ErrorCode::kInvalidArgument, "the key {:?} is none of {}", key, fmt::join(known, ", "));
  }
}

/// `value` as a T. `what` and `wanted` are for the error where it is none.
template <class T>
T as(const Json& value, std::string_view what, const char* wanted) try {
  return value.get<T>();
} catch (const Json::exception&) {
  fail(ErrorCode::kInvalidArgument, "{} must be {}, not {}", what, wanted, value.dump().substr(0, 80));
}

/// Without `absent`, the key is required.
template <class T>
T member(const Json& object, const char* key, const char* wanted, std::optional<T> absent = std::nullopt) {
  if (object.contains(key)) return as<T>(object[key], fmt::format("{:?}", std::string_view(key)), wanted);
  if (!absent) fail(ErrorCode::kInvalidArgument, R"(it lacks "{}", {})", key, wanted);
  return *absent;
}

DataType typeNamed(const std::string& name) {
  for (int32_t code = 1; code <= FERRULE_BFLOAT16; ++code) {
    if (fromOnnx(code) != DataType::kNone && nameOf(fromOnnx(code)) == name) return fromOnnx(code);
  }
  fail(ErrorCode::kInvalidArgument, "there is no element type {:?}", name);
}

void collect(const Json& values, std::span<const int64_t> dims, std::vector<double>& numbers) {
  if (dims.empty()) return numbers.push_back(as<double>(values, "each of its values", "a number"));
  if (!values.is_array() || std::ssize(values) != dims[0])
    fail(ErrorCode::kInvalidArgument, "its lists of values differ in length");
  for (const Json& inner : values) collect(inner, dims.subspan(1), numbers);
}

Tensor listedTensor(const Json& values, DataType type) {
  std::vector<int64_t> dims;
  for (const Json* inner = &values; inner != nullptr && inner->is_array();
       inner = inner->empty() ? nullptr : &inner->front())
    dims.push_back(std::ssize(*inner));
  std::vector<double> numbers;
  collect(values, dims, numbers);
  Tensor tensor = Tensor::empty(type, Shape(dims));
  for (size_t i = 0; i < numbers.size(); ++i)
    writeReal(static_cast<std::byte*>(tensor.data()) + i * sizeOf(type), type, numbers[i]);
  return tensor;
}

Tensor tensorOf(const Json& given, const fs::path& folder, std::mt19937& random) {
  if (given.is_null()) return {};
  if (given.is_number()) return listedTensor(given, given.is_number_float() ? DataType::kFloat32 : DataType::kInt64);
  requireKeys(given, {"file", "range", "shape", "type", "values"});
  if (given.contains("file")) return readTensor(folder / member<std::string>(given, "file", "a path")).copyTo("cpu://");
  const DataType type = typeNamed(member<std::string>(given, "type", "a type's name", "float32"));
  if (given.contains("values")) return listedTensor(given["values"], type);
  const auto [least, most] =
      member<std::pair<double, double>>(given, "range", "two numbers", {{isFloat(type) ? -1 : 0, 1}});
  return randomTensor(type, Shape(member<std::vector<int64_t>>(given, "shape", "a list of integers")), least, most,
                      random);
}

FieldValue fieldOf(const Json& value) {
  constexpr const char* kWanted = "a number, a string or a list of numbers";
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (!value.is_array())
    return value.is_number_integer() ? FieldValue(value.get<int64_t>())
                                     : FieldValue(as<float>(value, "a field", kWanted));
  if (std::ranges::all_of(value, &Json::is_number_integer)) return value.get<std::vector<int64_t>>();
  return as<std::vector<float>>(value, "a field", kWanted);
}

const Creator* creatorOf(const Json& given, const std::vector<CreatorHandle>& creators) {
  const auto name = member<std::string>(given, "op", "an operator's name");
  std::set<std::string> names;
  for (const CreatorHandle& creator : creators) {
    const bool isVersion = given.contains("version")
                               ? creator->version == member<std::string>(given, "version", "a string")
                               : creator == newestCreator(creators, creator->nameSpace, creator->name);
    if (*names.insert(qualifiedName(creator->nameSpace, creator->name)).first == name && isVersion)
      return creator.get();
  }
  fail(ErrorCode::kNotFound, "the library has no such operator as {:?}; it has {}", name, listed(names));
}

}  // namespace

std::map<const Creator*, std::vector<CheckCase>> readCases(const fs::path& path,
                                                           const std::vector<CreatorHandle>& creators) {
  std::map<const Creator*, std::vector<CheckCase>> cases;
  std::mt19937 random(1);
  int number = 0;
  try {
    const Json all = parseJson(textOf(InputFile(path).readAll(kLargestFile).view()), kDeepest);
    if (!all.is_array()) fail(ErrorCode::kInvalidArgument, "it must be a list of cases");
    for (const Json& given : all) {
      ++number;
      requireKeys(given, {"fields", "inputs", "op", "outputs", "tolerance", "version"});
      CheckCase& added = cases[creatorOf(given, creators)].emplace_back(CheckCase{.isAuthors = true});
      for (const auto& [name, value] : member<Json::object_t>(given, "fields", "an object", Json::object_t()))
        added.fields[name] = fieldOf(value);
      for (const Json& input : member<Json::array_t>(given, "inputs", "a list", Json::array_t()))
        added.inputs.push_back(tensorOf(input, path.parent_path(), random));
      for (const Json& output : member<Json::array_t>(given, "outputs", "a list", Json::array_t()))
        added.expected.push_back(tensorOf(output, path.parent_path(), random));
      if (given.contains("tolerance")) added.tolerance = member<double>(given, "tolerance", "a number");
    }
  } catch (...) {
    rethrowWith(ErrorCode::kInvalidArgument,
                number == 0 ? path.string() : fmt::format("case {} of {}", number, path.string()));
  }
  return cases;
}

}  // namespace ferrule::detail

/// Operators in C++: a thin, header-only layer over abi.h. An operator is a default-constructible struct with
///
///     static constexpr const char* kName = "domain::Name";
///     static constexpr const char* kVersion = "2";           // optional; "1"
///     static constexpr std::array kDomains{"a", "b"};        // optional; in place of kName's domain
///     static constexpr std::array kVersions{"1", "2"};       // optional; in place of kVersion
///     static constexpr const char* kUris = "cpu:// cuda://*"; // optional
///     static std::string patterns();                         // optional; the ONNX nodes that it replaces
///     static void schema(HostSchema&);                       // optional; for other runtimes
///     void fields(FieldList&);                               // optional
///     void setUp(const FerruleHost&);                        // optional; runs once the fields are set
///     void prepare(std::span<const TensorView> constants);   // optional; runs once, at load
///     void prepare(const Preparation&);                      // or this, which knows the tactic
///     void restore(size_t input, void* bytes) const;         // for each constant that it released
///     void define(Definition&) const;
///
/// Any of them may throw. `FERRULE_PLUGIN_LIBRARY(A, B)` makes a library of operators.
#pragma once

#include <ferrule/abi.h>

#include <ferrule/plugin/call.hpp>
#include <ferrule/plugin/definition.hpp>
#include <ferrule/plugin/fields.hpp>
#include <ferrule/plugin/preparation.hpp>
#include <ferrule/plugin/schema.hpp>
#include <ferrule/status.hpp>

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::plugin {

using enum DataType;

/// The domains in which TensorRT's exporters write a plugin's node.
inline constexpr std::array kTensorRtDomains{"TRT", "trt", "trt.plugins", ""};

/// Holds what the ABI's tables of one operator point at: a creator for each of its domains and versions.
template <class Op>
class OperatorTables {
 public:
  OperatorTables() {
    const std::string_view full = Op::kName;
    const size_t colons = full.rfind("::");
    if (colons != std::string_view::npos) nameSpace_ = full.substr(0, colons);
    name_ = full.substr(colons != std::string_view::npos ? colons + 2 : 0);
    listFields(defaults_, fields_);
    if constexpr (requires { Op::patterns(); }) patterns_ = Op::patterns();
    const auto& fields = fields_.described();
    op_ = {fields.data(), fields.size(), create, destroy, define, prepare, patterns_.c_str()};
    if constexpr (kPreparesTactic) op_.prepareTactic = prepareTactic;
    if constexpr (requires(const Op op, void* bytes) { op.restore(size_t{0}, bytes); }) op_.restore = restore;
    if constexpr (requires { Op::schema(schema_); }) {
      Op::schema(schema_);
      op_.schema = &(schemaAbi_ = schema_.abi());
    }
    const char* uris = nullptr;
    if constexpr (requires { Op::kUris; }) uris = Op::kUris;
    for (const char* domain : domains()) {
      for (const char* version : versions()) {
        creators_.push_back({FERRULE_ABI_VERSION, domain, name_.c_str(), version, &op_, nullptr, uris});
      }
    }
  }
  OperatorTables(const OperatorTables&) = delete;
  OperatorTables& operator=(const OperatorTables&) = delete;

  std::span<const FerruleCreator> creators() const { return creators_; }

 private:
  static constexpr bool kPreparesTactic = requires(Op op, Preparation preparation) { op.prepare(preparation); };

  auto domains() const {
    if constexpr (requires { Op::kDomains; }) {
      return Op::kDomains;
    } else {
      return std::array{nameSpace_.c_str()};
    }
  }

  static auto versions() {
    if constexpr (requires { Op::kVersions; }) {
      return Op::kVersions;
    } else if constexpr (requires { Op::kVersion; }) {
      return std::array{Op::kVersion};
    } else {
      return std::array{"1"};
    }
  }

  static void listFields(Op& op, FieldList& list) {
    if constexpr (requires { &Op::fields; }) op.fields(list);
  }

  static FerruleStatus create(const FerruleHost* host, const FerruleField* values, void** instance) {
    return catchStatus([&] {
      auto op = std::make_unique<Op>();
      FieldList list(values);
      listFields(*op, list);
      if constexpr (requires { &Op::setUp; }) op->setUp(*host);
      *instance = op.release();
    });
  }

  static void destroy(void* instance) { delete static_cast<Op*>(instance); }

  static FerruleStatus define(const void* instance, FerruleDefinition* abi) {
    return catchStatus([&] {
      Definition definition(*abi);
      static_cast<const Op*>(instance)->define(definition);
    });
  }

  static FerruleStatus prepare(void* instance, const DLTensor* inputs, size_t count) {
    return catchStatus([&] {
      if constexpr (requires { &Op::prepare; } && !kPreparesTactic) {
        const std::vector<TensorView> constants(inputs, inputs + count);
        static_cast<Op*>(instance)->prepare(constants);
      }
    });
  }

  static FerruleStatus prepareTactic(void* instance, const FerrulePreparation* preparation) {
    return catchStatus([&] { static_cast<Op*>(instance)->prepare(Preparation(*preparation)); });
  }

  static FerruleStatus restore(const void* instance, size_t input, void* bytes) {
    return catchStatus([&] { static_cast<const Op*>(instance)->restore(input, bytes); });
  }

  std::string nameSpace_;
  std::string name_;
  std::string patterns_;
  Op defaults_{};
  FieldList fields_;
  HostSchema schema_;
  FerruleSchema schemaAbi_{};
  FerruleOperator op_{};
  std::vector<FerruleCreator> creators_;
};

/// One for each of the operator's domains and versions.
template <class Op>
std::span<const FerruleCreator> creatorsOf() {
  static const OperatorTables<Op> tables;
  return tables.creators();
}

/// The first of them, for `PluginRegistry::registerCreator` in a program that holds the operator itself.
template <class Op>
const FerruleCreator& creatorOf() {
  return creatorsOf<Op>().front();
}

/// NULL if an operator's defaults could not be made.
template <class... Ops>
const FerruleLibrary* libraryOf() noexcept {
  try {
    static const auto creators = [] {
      std::vector<const FerruleCreator*> all;
      for (const std::span<const FerruleCreator> each : {creatorsOf<Ops>()...}) {
        for (const FerruleCreator& creator : each) all.push_back(&creator);
      }
      return all;
    }();
    static const FerruleLibrary library{FERRULE_ABI_VERSION, creators.data(), creators.size(), nullptr};
    return &library;
  } catch (...) {
    return nullptr;
  }
}

}  // namespace ferrule::plugin

#define FERRULE_PLUGIN_LIBRARY(...)                         \
  extern "C" const FerruleLibrary* ferrulePluginLibrary() { \
    return ::ferrule::plugin::libraryOf<__VA_ARGS__>();     \
  }

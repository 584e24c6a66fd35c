/// What every dense operator is, and how one struct serves several of ONNX's.
#pragma once

#include <array>
#include <cstring>
#include <memory>

#include "common/formulas.hpp"

namespace ferrule::dense {

struct Dense {
  static constexpr std::array kDomains{"ferrule.portable"};
};

/// One of a family's operators. `version` is the first opset in which it has this meaning.
struct Variant {
  const char* name;
  const char* version;
  int code;
};

/// An operator that is registered once for each of its `static variants()`. It is told which by `become`, before its
/// fields are listed. A struct for each name would take ten times as long to compile.
struct Family : Dense {
  static constexpr const char* kName = "";
  int code = 0;

  void become(const Variant& variant) { code = variant.code; }
};

/// Holds what the ABI's tables of a family point at.
template <class Op>
class FamilyTables {
 public:
  FamilyTables() : members_(Op::variants().size()) {
    for (size_t i = 0; i < members_.size(); ++i) {
      const auto& variant = Op::variants()[i];
      Member& member = members_[i];
      member.defaults.become(variant);
      listFields(member.defaults, member.fields);
      member.op = *creatorOf<Op>().op;
      member.op.fields = member.fields.described().data();
      member.op.fieldCount = member.fields.described().size();
      member.op.create = create;
      creators_.push_back({FERRULE_ABI_VERSION, Op::kDomains[0], variant.name, variant.version, &member.op});
    }
  }
  FamilyTables(const FamilyTables&) = delete;
  FamilyTables& operator=(const FamilyTables&) = delete;

  std::span<const FerruleCreator> creators() const { return creators_; }

 private:
  struct Member {
    Op defaults;
    FieldList fields;
    FerruleOperator op;
  };

  static void listFields(Op& op, FieldList& list) {
    if constexpr (requires { &Op::fields; }) op.fields(list);
  }

  static FerruleStatus create(const FerruleHost* host, const FerruleField* values, void** instance) {
    return catchStatus([&] {
      auto op = std::make_unique<Op>();
      for (const auto& variant : Op::variants()) {
        const bool hasName = std::strcmp(variant.name, host->creator->name) == 0;
        if (hasName && std::strcmp(variant.version, host->creator->version) == 0) op->become(variant);
      }
      FieldList list(values);
      listFields(*op, list);
      if constexpr (requires { &Op::setUp; }) op->setUp(*host);
      *instance = op.release();
    });
  }

  std::vector<Member> members_;
  std::vector<FerruleCreator> creators_;
};

}  // namespace ferrule::dense

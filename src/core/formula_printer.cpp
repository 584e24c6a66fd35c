#include <array>
#include <string_view>

#include "core/formula.hpp"

namespace ferrule {
namespace {

/// Shared operands make a formula's text grow exponentially, and a chain makes it deep.
constexpr int kMostTerms = 120;

struct Spelling {
  std::string_view text;
  int precedence;  ///< 0 for a function.
};

/// From FERRULE_EXPR_ADD on.
constexpr auto kSpellings = std::to_array<Spelling>({{" + ", 2},
                                                     {" - ", 2},
                                                     {" * ", 3},
                                                     {" / ", 3},
                                                     {"ceilDiv", 0},
                                                     {" % ", 3},
                                                     {"min", 0},
                                                     {"max", 0},
                                                     {" == ", 1},
                                                     {" < ", 1},
                                                     {"select", 0},
                                                     {"floatAdd", 0},
                                                     {"floatMultiply", 0},
                                                     {"floatDivide", 0},
                                                     {"toFloat", 0},
                                                     {"toInteger", 0}});

class FormulaPrinter {
 public:
  FormulaPrinter(std::span<const Formula> formulas, std::span<const std::string> names)
      : formulas_(formulas), names_(names) {}

  std::string print(int32_t id, int outer = 0) {
    if (++terms_ > kMostTerms) return "...";
    const Formula& formula = formulas_[id];
    if (detail::operandCount(formula.op) < 2) return printLeaf(formula);
    const auto [text, precedence] = kSpellings[formula.op - FERRULE_EXPR_ADD];
    // Comparisons do not chain, so both their sides bind tighter.
    std::string result = print(formula.a, precedence == 1 ? 2 : precedence);
    if (precedence == 0) {
      if (formula.op < FERRULE_EXPR_TO_FLOAT) result += ", " + print(formula.b);
      if (formula.op == FERRULE_EXPR_SELECT) result += ", " + print(formula.c);
      return std::string(text) + "(" + result + ")";
    }
    result.append(text).append(print(formula.b, precedence + 1));
    return precedence < outer ? "(" + result + ")" : result;
  }

 private:
  std::string printLeaf(const Formula& formula) {
    if (formula.op == FERRULE_EXPR_CONSTANT) return std::to_string(formula.value);
    if (formula.op == FERRULE_EXPR_WORKERS) return "workers";
    if (formula.op == FERRULE_EXPR_ROOM) return "room";
    if (formula.op == FERRULE_EXPR_SIZE) return "upTo(" + print(formula.a) + ")";
    const std::string index = "[" + std::to_string(formula.b) + "]";
    if (formula.op == FERRULE_EXPR_OUTPUT_STRIDE) return "output" + std::to_string(formula.a) + ".strides" + index;
    const auto input = static_cast<size_t>(formula.a);
    std::string name = input < names_.size() ? names_[input] : "input" + std::to_string(input);
    if (formula.op == FERRULE_EXPR_SCALAR) return name;
    if (formula.op == FERRULE_EXPR_ELEMENT) return name + index;
    if (formula.op == FERRULE_EXPR_IN_PLACE) return "inPlace(" + name + ")";
    return name + (formula.op == FERRULE_EXPR_STRIDE ? ".strides" : ".shape") + index;
  }

  std::span<const Formula> formulas_;
  std::span<const std::string> names_;
  int terms_ = 0;
};

}  // namespace

std::string toString(std::span<const Formula> formulas, int32_t id, std::span<const std::string> inputNames) {
  return FormulaPrinter(formulas, inputNames).print(id);
}

}  // namespace ferrule

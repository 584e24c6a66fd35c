#include <ferrule/expr_pool.hpp>
#include <ferrule/launch_params.hpp>

#include <cmath>
#include <random>

#include "support.hpp"

namespace ferrule::test {
namespace {

using enum Evaluator::State;

class Expressions : public testing::Test {
 protected:
  std::string text(Expr expr) const {
    return toString(pool.formulas(), expr.node()->id, std::vector<std::string>{"x", "n"});
  }

  Evaluator::Result at(Expr expr, std::optional<int64_t> first, int64_t second = 0) const {
    Evaluator evaluator(pool.formulas());
    evaluator.update([&](const Formula& leaf) { return leaf.b == 0 ? first : second; });
    return evaluator[expr.node()->id];
  }

  Expr constant(int64_t value) { return Expr(value).in(pool); }

  ExprPool pool;
  Expr a = pool.dimension(0, 0);
  Expr b = pool.dimension(0, 1);
};

TEST_F(Expressions, ConstantsAndIdentitiesFold) {
  EXPECT_EQ((constant(6) * 7 - 2).constant(), 40);
  EXPECT_EQ(((a + 0) * 1 / 1).node(), a.node());
  EXPECT_EQ(select(less(constant(1), 2), a, b).node(), a.node());
  EXPECT_EQ((a * b).node(), (a * b).node());
  EXPECT_EQ((a * b).constant(), std::nullopt);
}

TEST_F(Expressions, PrintWithTheFewestParentheses) {
  EXPECT_EQ(text(ceilDiv(a * b, 256)), "ceilDiv(x.shape[0] * x.shape[1], 256)");
  EXPECT_EQ(text((a + 1) * b - (a - pool.scalar(1))), "(x.shape[0] + 1) * x.shape[1] - (x.shape[0] - n)");
  EXPECT_EQ(text(select(equal(less(a, 2), 1), a % 3, max(b, 4))),
            "select((x.shape[0] < 2) == 1, x.shape[0] % 3, max(x.shape[1], 4))");
}

TEST_F(Expressions, AFormulaThatDoublesAtEachLevelPrintsShort) {
  Expr huge = a;
  for (int i = 0; i < 100000; ++i) huge = huge + huge;
  EXPECT_LT(text(huge).size(), 4000U);
}

TEST_F(Expressions, DivisionRoundsAsRealNumbersDo) {
  std::mt19937 random(1);
  for (int i = 0; i < 500; ++i) {
    const int64_t x = std::uniform_int_distribution(-50, 50)(random);
    const int64_t y = std::uniform_int_distribution(1, 9)(random) * (i % 2 == 0 ? 1 : -1);
    const double quotient = static_cast<double>(x) / static_cast<double>(y);
    EXPECT_EQ(at(a / b, x, y).value, std::floor(quotient));
    EXPECT_EQ(at(ceilDiv(a, b), x, y).value, std::ceil(quotient));
    EXPECT_EQ(at(a % b, x, y).value, x - y * static_cast<int64_t>(std::floor(quotient)));
    EXPECT_EQ(at(min(a, b) + max(a, b), x, y).value, x + y);
    EXPECT_EQ((constant(x) / y).constant(), std::floor(quotient));
  }
}

TEST_F(Expressions, OverflowAndDivisionByZeroAreErrorsWhereTheyAreUsed) {
  EXPECT_EQ(at(a * b + 1, INT64_MAX, 2).state, kOverflow);
  EXPECT_EQ(at(a / b, INT64_MIN, -1).state, kOverflow);
  EXPECT_EQ(at(a - b, INT64_MIN, 1).state, kOverflow);
  EXPECT_EQ(at(constant(INT64_MAX) + 1, 0).state, kOverflow);
  EXPECT_EQ(at(a % b, 1, 0).state, kDivisionByZero);
  EXPECT_EQ(at(select(equal(b, 0), 7, a / b), 1, 0), (Evaluator::Result{7, kKnown}));
  EXPECT_EQ(at(a + b, std::nullopt, 1).state, kUnknown);
}

TEST_F(Expressions, AreEvaluatedOnlyWhenWhatTheyReadChanges) {
  const Expr sum = a + b;
  Evaluator evaluator(pool.formulas());
  const auto all = [](int64_t value) { return [value](const Formula& /*leaf*/) { return value; }; };
  EXPECT_TRUE(evaluator.update(all(3)));
  EXPECT_FALSE(evaluator.update(all(3)));
  EXPECT_TRUE(evaluator.update(all(4)));
  EXPECT_EQ(evaluator[sum.node()->id].value, 8);
}

TEST_F(Expressions, MixingPoolsGivesNull) {
  ExprPool other;
  EXPECT_FALSE(a + other.dimension(0, 0));
  EXPECT_FALSE(a + Expr());
}

TEST_F(Expressions, AStoredFormulaMayReadOnlyEarlierOnes) {
  EXPECT_TRUE(isWellFormed(pool.formulas()));
  EXPECT_FALSE(isWellFormed(std::vector<Formula>{{}, {FERRULE_EXPR_ADD, 0, 1}}));
  EXPECT_FALSE(isWellFormed(std::vector<Formula>{{}, {FERRULE_EXPR_ADD, -1, 0}}));
  EXPECT_FALSE(isWellFormed(std::vector<Formula>{{99}}));
}

TEST_F(Expressions, EachLaunchParameterHasItsOwnGetterAndSetter) {
  using Params = KernelLaunchParams;
  const std::vector<std::pair<Expr (Params::*)() const, bool (Params::*)(Expr)>> pairs{
      {&Params::getGridX, &Params::setGridX},        {&Params::getGridY, &Params::setGridY},
      {&Params::getGridZ, &Params::setGridZ},        {&Params::getBlockX, &Params::setBlockX},
      {&Params::getBlockY, &Params::setBlockY},      {&Params::getBlockZ, &Params::setBlockZ},
      {&Params::getSharedMem, &Params::setSharedMem}};
  Params params(pool);
  ExprPool other;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto [get, set] = pairs[i];
    EXPECT_EQ((params.*get)().constant(), i < 6 ? 1 : 0);
    EXPECT_EQ((params.*set)(0), i < 3 || i == 6) << "only a block cannot be empty";
    EXPECT_TRUE((params.*set)(a + i));
    for (const Expr refused : {Expr(), other.dimension(0, 0), Expr(-1), constant(-5), Expr(int64_t{1} << 31)}) {
      EXPECT_FALSE((params.*set)(refused));
    }
  }
  for (size_t i = 0; i < pairs.size(); ++i) EXPECT_EQ((params.*pairs[i].first)().node(), (a + i).node());
}

}  // namespace
}  // namespace ferrule::test

/// The ABI on 64-bit machines. A later version adds to these lists, and changes nothing in them.
#include <ferrule/abi.h>
#include <ferrule/cpu_launch.h>

#include <array>
#include <bit>
#include <string>

#include "support.hpp"

namespace ferrule::test {
namespace {

/// "OFFSET+SIZE" of each member.
template <class Struct, class... Members>
std::string layoutOf(Members Struct::*... members) {
  static const auto kObject = std::bit_cast<Struct>(std::array<char, sizeof(Struct)>());
  const auto offsetOf = [](const auto& member) {
    return reinterpret_cast<const char*>(&member) - reinterpret_cast<const char*>(&kObject);
  };
  // NOLINTNEXTLINE(bugprone-sizeof-expression): most members are pointers.
  return ((" " + std::to_string(offsetOf(kObject.*members)) + "+" + std::to_string(sizeof(Members))) + ...).substr(1);
}

TEST(Abi, MembersKeepTheirPlaces) {
  using Expr = FerruleExpr;
  EXPECT_EQ(layoutOf(&Expr::pool, &Expr::op, &Expr::id, &Expr::value), "0+8 8+4 12+4 16+8");
  using ExprPool = FerruleExprPool;
  EXPECT_EQ(layoutOf(&ExprPool::constant, &ExprPool::apply), "0+8 8+8");
  using LaunchParams = FerruleLaunchParams;
  EXPECT_EQ(layoutOf(&LaunchParams::grid, &LaunchParams::block, &LaunchParams::sharedMem), "0+24 24+24 48+8");
  using Resource = FerruleResource;
  EXPECT_EQ(layoutOf(&Resource::clone, &Resource::release), "0+8 8+8");
  using Host = FerruleHost;
  EXPECT_EQ(layoutOf(&Host::abiVersion, &Host::log, &Host::acquireResource, &Host::releaseResource, &Host::creator,
                     &Host::onInterrupt),
            "0+4 8+8 16+8 24+8 32+8 40+8");
  using Call = FerruleCall;
  EXPECT_EQ(layoutOf(&Call::inputs, &Call::outputs, &Call::values, &Call::workspace, &Call::report, &Call::stream,
                     &Call::workers, &Call::parallelFor, &Call::launch, &Call::lock, &Call::unlock),
            "0+8 8+8 16+8 24+8 32+8 40+8 48+4 56+8 64+8 72+8 80+8");
  using InputSpec = FerruleInputSpec;
  EXPECT_EQ(layoutOf(&InputSpec::name, &InputSpec::types, &InputSpec::rank, &InputSpec::flags, &InputSpec::stridedAxes),
            "0+8 8+8 16+4 20+4 24+4");
  using Input = FerruleInput;
  EXPECT_EQ(layoutOf(&Input::index, &Input::type, &Input::rank, &Input::shape, &Input::strides, &Input::value,
                     &Input::constant),
            "0+4 4+4 8+4 16+96 112+96 208+8 216+8");
  using OutputSpec = FerruleOutputSpec;
  EXPECT_EQ(layoutOf(&OutputSpec::name, &OutputSpec::type, &OutputSpec::rank, &OutputSpec::shape, &OutputSpec::alias),
            "0+8 8+4 12+4 16+8 24+8");
  using Module = FerruleModule;
  EXPECT_EQ(
      layoutOf(&Module::name, &Module::source, &Module::ptx, &Module::cubin, &Module::cubinSize, &Module::functions),
      "0+8 8+8 16+8 24+8 32+8 40+8");
  using Tactic = FerruleTactic;
  EXPECT_EQ(layoutOf(&Tactic::name, &Tactic::scheme, &Tactic::run, &Tactic::module, &Tactic::workspace, &Tactic::values,
                     &Tactic::valueCount, &Tactic::needs),
            "0+8 8+8 16+8 24+8 32+8 40+8 48+8 56+8");
  using Arg = FerruleArg;
  EXPECT_EQ(layoutOf(&Arg::kind, &Arg::index, &Arg::expr, &Arg::real), "0+4 4+4 8+8 16+4");
  using Definition = FerruleDefinition;
  EXPECT_EQ(layoutOf(&Definition::pool, &Definition::workers, &Definition::inputCount, &Definition::input,
                     &Definition::output, &Definition::size, &Definition::require, &Definition::fault,
                     &Definition::tactic, &Definition::launch),
            "0+8 8+8 16+8 24+8 32+8 40+8 48+8 56+8 64+8 72+8");
  using Field = FerruleField;
  EXPECT_EQ(layoutOf(&Field::name, &Field::type, &Field::required, &Field::data, &Field::count),
            "0+8 8+4 12+4 16+8 24+8");
  using Operator = FerruleOperator;
  EXPECT_EQ(layoutOf(&Operator::fields, &Operator::fieldCount, &Operator::create, &Operator::destroy, &Operator::define,
                     &Operator::prepare, &Operator::patterns),
            "0+8 8+8 16+8 24+8 32+8 40+8 48+8");
  using Threads = FerruleThreads;
  EXPECT_EQ(layoutOf(&Threads::pool, &Threads::count, &Threads::run), "0+8 8+4 16+8");
  using GuestCall = FerruleGuestCall;
  EXPECT_EQ(layoutOf(&GuestCall::inputs, &GuestCall::threads, &GuestCall::output, &GuestCall::stream),
            "0+8 8+24 32+8 40+8");
  using Guest = FerruleGuest;
  EXPECT_EQ(layoutOf(&Guest::opType, &Guest::inputTypes, &Guest::inputCount, &Guest::outputTypes, &Guest::outputCount,
                     &Guest::run, &Guest::device, &Guest::inputsOnHost),
            "0+8 8+8 16+8 24+8 32+8 40+8 48+8 56+8");
  using Weight = FerruleWeight;
  EXPECT_EQ(layoutOf(&Weight::name, &Weight::tensor), "0+8 8+48");
  using Part = FerrulePart;
  EXPECT_EQ(layoutOf(&Part::model, &Part::modelSize, &Part::weights, &Part::weightCount, &Part::guests,
                     &Part::guestCount, &Part::inputNames, &Part::inputCount, &Part::outputNames, &Part::outputCount,
                     &Part::threads, &Part::alone, &Part::runtime, &Part::device, &Part::stream),
            "0+8 8+8 16+8 24+8 32+8 40+8 48+8 56+8 64+8 72+8 80+4 84+4 88+8 96+8 104+8");
  using Result = FerruleResult;
  EXPECT_EQ(layoutOf(&Result::data, &Result::type, &Result::rank, &Result::shape, &Result::owner, &Result::release),
            "0+8 8+4 12+4 16+96 112+8 120+8");
  using Delegate = FerruleDelegate;
  EXPECT_EQ(layoutOf(&Delegate::create, &Delegate::destroy, &Delegate::run, &Delegate::computesOn),
            "0+8 8+8 16+8 24+8");
  using Creator = FerruleCreator;
  EXPECT_EQ(layoutOf(&Creator::abiVersion, &Creator::nameSpace, &Creator::name, &Creator::version, &Creator::op,
                     &Creator::delegate, &Creator::uris),
            "0+4 8+8 16+8 24+8 32+8 40+8 48+8");
  using Library = FerruleLibrary;
  EXPECT_EQ(layoutOf(&Library::abiVersion, &Library::creators, &Library::creatorCount, &Library::load),
            "0+4 8+8 16+8 24+8");
  using CpuLaunch = FerruleCpuLaunch;
  EXPECT_EQ(layoutOf(&CpuLaunch::grid, &CpuLaunch::block, &CpuLaunch::firstBlock, &CpuLaunch::endBlock,
                     &CpuLaunch::sharedMem, &CpuLaunch::thread, &CpuLaunch::leads, &CpuLaunch::barrier),
            "0+12 12+12 24+8 32+8 40+8 48+12 60+4 64+8");
}

TEST(Abi, MembersOfVersion2KeepTheirPlaces) {
  using Definition = FerruleDefinition;
  EXPECT_EQ(layoutOf(&Definition::outputCount, &Definition::chooseLayout, &Definition::outputTraits,
                     &Definition::element, &Definition::part, &Definition::cost, &Definition::room),
            "80+8 88+8 96+8 104+8 112+8 120+8 128+8");
  using Traits = FerruleOutputTraits;
  EXPECT_EQ(layoutOf(&Traits::layout, &Traits::isStrided, &Traits::overwrites, &Traits::viewed, &Traits::viewOffset,
                     &Traits::viewStrides, &Traits::viewCondition),
            "0+4 4+4 8+8 16+8 24+8 32+8 40+8");
  using Preparation = FerrulePreparation;
  EXPECT_EQ(layoutOf(&Preparation::inputs, &Preparation::inputCount, &Preparation::tactic, &Preparation::device,
                     &Preparation::released),
            "0+8 8+8 16+8 24+8 32+8");
  using Schema = FerruleSchema;
  EXPECT_EQ(layoutOf(&Schema::inputs, &Schema::inputCount, &Schema::outputs, &Schema::outputCount),
            "0+8 8+8 16+8 24+8");
  EXPECT_EQ(layoutOf(&FerruleOutputType::type, &FerruleOutputType::like), "0+4 4+4");
  EXPECT_EQ(layoutOf(&FerruleOperator::prepareTactic, &FerruleOperator::restore, &FerruleOperator::schema),
            "56+8 64+8 72+8");
  EXPECT_EQ(layoutOf(&FerrulePart::asWritten), "112+4");
}

TEST(Abi, StructsThatStandInArraysOrInOthersKeepTheirSizes) {
  EXPECT_EQ(sizeof(FerruleArg), 24U);
  EXPECT_EQ(sizeof(FerruleField), 32U);
  EXPECT_EQ(sizeof(FerruleWeight), 56U);
  EXPECT_EQ(sizeof(FerruleResult), 128U);
  EXPECT_EQ(sizeof(FerruleThreads), 24U);
  EXPECT_EQ(sizeof(FerruleResource), 16U);
  EXPECT_EQ(sizeof(FerruleInputSpec), 32U);
  EXPECT_EQ(sizeof(FerruleOutputType), 8U);
  EXPECT_EQ(sizeof(DLTensor), 48U);
  EXPECT_EQ(sizeof(TVMValue), 8U);
}

TEST(Abi, EnumeratorsKeepTheirValues) {
  using Values = std::vector<int>;
  EXPECT_EQ(
      (Values{FERRULE_FLOAT32, FERRULE_UINT8, FERRULE_INT8, FERRULE_UINT16, FERRULE_INT16, FERRULE_INT32, FERRULE_INT64,
              FERRULE_BOOL, FERRULE_FLOAT16, FERRULE_FLOAT64, FERRULE_UINT32, FERRULE_UINT64, FERRULE_BFLOAT16}),
      (Values{1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}));
  EXPECT_EQ((Values{FERRULE_EXPR_CONSTANT, FERRULE_EXPR_DIMENSION, FERRULE_EXPR_STRIDE, FERRULE_EXPR_SCALAR,
                    FERRULE_EXPR_WORKERS, FERRULE_EXPR_SIZE, FERRULE_EXPR_ADD, FERRULE_EXPR_SUBTRACT,
                    FERRULE_EXPR_MULTIPLY, FERRULE_EXPR_FLOOR_DIVIDE, FERRULE_EXPR_CEIL_DIVIDE, FERRULE_EXPR_MODULO,
                    FERRULE_EXPR_MIN, FERRULE_EXPR_MAX, FERRULE_EXPR_EQUAL, FERRULE_EXPR_LESS, FERRULE_EXPR_SELECT}),
            (Values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}));
  EXPECT_EQ((Values{FERRULE_LOG_ERROR, FERRULE_LOG_WARNING, FERRULE_LOG_INFO}), (Values{0, 1, 2}));
  EXPECT_EQ((Values{FERRULE_LOCK_CONTEXT, FERRULE_LOCK_SUBMISSION}), (Values{0, 1}));
  EXPECT_EQ((Values{FERRULE_REPORT_FAULT, FERRULE_REPORT_DETAIL, FERRULE_REPORT_SIZES}), (Values{0, 1, 2}));
  EXPECT_EQ((Values{FERRULE_EXPR_FLOAT_ADD, FERRULE_EXPR_FLOAT_MULTIPLY, FERRULE_EXPR_FLOAT_DIVIDE,
                    FERRULE_EXPR_TO_FLOAT, FERRULE_EXPR_TRUNCATE, FERRULE_EXPR_ELEMENT, FERRULE_EXPR_OUTPUT_STRIDE,
                    FERRULE_EXPR_IN_PLACE, FERRULE_EXPR_ROOM}),
            (Values{17, 18, 19, 20, 21, 22, 23, 24, 25}));
  EXPECT_EQ((Values{FERRULE_INPUT_OPTIONAL, FERRULE_INPUT_SCALAR, FERRULE_INPUT_LIST, FERRULE_INPUT_SHAPE,
                    FERRULE_INPUT_CHANNELS_LAST}),
            (Values{1, 2, 4, 8, 16}));
  EXPECT_EQ((Values{FERRULE_LAYOUT_PLANAR, FERRULE_LAYOUT_CHANNELS_LAST, FERRULE_PREFER_AS_INPUTS,
                    FERRULE_PREFER_CHANNELS_LAST}),
            (Values{0, 1, 0, 1}));
  EXPECT_EQ((Values{FERRULE_ARG_INPUT, FERRULE_ARG_OUTPUT, FERRULE_ARG_WORKSPACE, FERRULE_ARG_REPORT, FERRULE_ARG_INT32,
                    FERRULE_ARG_INT64, FERRULE_ARG_FLOAT32}),
            (Values{0, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(
      (Values{FERRULE_FIELD_INT, FERRULE_FIELD_FLOAT, FERRULE_FIELD_STRING, FERRULE_FIELD_INTS, FERRULE_FIELD_FLOATS}),
      (Values{0, 1, 2, 3, 4}));
  EXPECT_EQ((Values{FERRULE_MAX_RANK, FERRULE_ANY_RANK}), (Values{12, -1}));
  EXPECT_STREQ(FERRULE_GUEST_DOMAIN, "ferrule.guest");
}

}  // namespace
}  // namespace ferrule::test

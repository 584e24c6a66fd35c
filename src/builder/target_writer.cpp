#include "builder/target_writer.hpp"

#include <ferrule/transport.hpp>

#include <algorithm>
#include <unordered_set>

#include "builder/free_nodes.hpp"
#include "core/fail.hpp"
#include "binding/bound_operator.hpp"

namespace ferrule::detail {
namespace {

/// Later versions add only element types, which a runtime checks one by one; a number that it does not know, it
/// refuses.
constexpr int64_t kNewestIrVersion = 10;

/// Adds `item` unless `items` has one with the same bytes. `known` is their index.
template <class T>
int32_t indexIn(std::vector<T>& items, T item, std::unordered_map<std::string, int32_t>& known) {
  flatbuffers::FlatBufferBuilder bytes;
  bytes.Finish(T::TableType::Pack(bytes, &item));
  const auto [entry, isNew] =
      known.try_emplace({reinterpret_cast<const char*>(bytes.GetBufferPointer()), bytes.GetSize()}, items.size());
  if (isNew) items.push_back(std::move(item));
  return entry->second;
}

}  // namespace

TargetWriter::TargetWriter(const ImportedModel& model, const Analysis& analysis, EngineWriter& engine,
                           BuildTarget& target, CreatorHandle delegate, TacticChooser& tactics, Progress& progress)
    : model_(model),
      analysis_(analysis),
      engine_(engine),
      built_(target),
      delegate_(std::move(delegate)),
      tactics_(tactics),
      progress_(progress) {
  const pb::GraphProto& graph = model.proto.graph();
  for (const auto& constant : graph.initializer()) initializers_[constant.name()] = &constant;
  for (const auto& constant : graph.sparse_initializer()) sparseInitializers_[constant.values().name()] = &constant;
  for (const auto* infos : {&graph.value_info(), &graph.output()}) {
    for (const pb::ValueInfoProto& info : *infos) {
      if (info.type().value_case() != 0) declared_[info.name()] = &info;
    }
  }
}

std::unique_ptr<format::TargetT> TargetWriter::write(const std::vector<Stage>& stages) {
  target_ = built_.describe();
  const auto isOurs = [](const auto& named) { return named.second.definition.has_value(); };
  progress_.begin("choosing tactics and compiling kernels for " + target_->name,
                  std::ranges::count_if(analysis_.matches, isOurs));
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const pb::NodeProto* node : stages[i].nodes) {
      for (const std::string& name : namesReadBy(*node)) lastReader_[name] = i;
    }
  }
  for (const auto& output : model_.proto.graph().output()) lastReader_[output.name()] = stages.size();

  const auto addStep = [&]() -> format::StepT& {
    return *target_->steps.emplace_back(std::make_unique<format::StepT>());
  };
  for (size_t i = 0; i < stages.size(); ++i) {
    if (stages[i].isDelegated) {
      addStep().part = writePart(stages[i], i);
      continue;
    }
    for (const pb::NodeProto* node : stages[i].nodes) addStep().node = writeNode(*node, stages[i].onDevice, false);
  }
  return std::move(target_);
}

std::unique_ptr<format::NodeT> TargetWriter::writeNode(const pb::NodeProto& node, bool onDevice, bool isGuest) {
  const Match& match = analysis_.matches.at(node.name());
  const PlanWithCode& definition = match.definition.value();
  const Creator& creator = *match.instance->creator();
  const std::string label = labelOf(node.name(), creator.nameSpace, creator.name);
  try {
    const size_t tactic = tactics_.choose(label, match, built_.side(onDevice));
    progress_.advance();
    for (const std::string& need : definition.plan.tactics[tactic].needs) {
      if (std::ranges::count(target_->needs, need) == 0) target_->needs.push_back(need);
    }
    auto stored = std::make_unique<format::NodeT>();
    stored->name = node.name();
    stored->plugin =
        indexIn(target_->plugins, *engine_.plugin(creator, !definition.plan.tactics[tactic].native), plugins_);
    stored->fields = storeFields(match.instance->fields());
    Plan plan = definition.plan;
    plan.tactics = {definition.plan.tactics[tactic]};
    stored->plan = indexIn(target_->plans, std::move(plan), plans_);
    stored->rank_guessed = definition.rankGuessed;
    stored->kernels = writeModule(match, tactic, onDevice);
    stored->on_device = onDevice;
    for (int i = 0; i < std::ssize(definition.plan.inputs); ++i) {
      const DataType type = fromOnnx(definition.plan.inputs[i].type);
      stored->inputs.push_back(type == DataType::kNone                   ? -1
                               : isGuest && !match.cases[0].constants[i] ? engine_.privateValue(node.input(i), type)
                                                                         : engine_.value(node.input(i), type));
    }
    for (int i = 0; i < std::ssize(definition.plan.outputs); ++i) {
      const format::PlanOutputT& output = definition.plan.outputs[i];
      const bool isListed = i < node.output_size() && !node.output(i).empty();
      const std::string name =
          isListed ? node.output(i) : node.name() + "/" + output.name + "/unused" + std::to_string(i);
      stored->outputs.push_back(isListed && !isGuest ? engine_.value(name, fromOnnx(output.type))
                                                     : engine_.privateValue(name, fromOnnx(output.type)));
    }
    return stored;
  } catch (...) {
    rethrowWith(ErrorCode::kPlugin, label);
  }
}

int32_t TargetWriter::writeModule(const Match& match, size_t tactic, bool onDevice) {
  const PlanWithCode& definition = match.definition.value();
  const FerruleModule* module = definition.code[tactic].module;
  if (module == nullptr) return -1;
  // Without the device, the same kernels for the CPU tell whether the launches fit them.
  const format::TacticT& declared = definition.plan.tactics[tactic];
  if (built_.side(onDevice).device() == nullptr && module->functions != nullptr && declared.scheme.empty()) {
    checkLaunches(definition.plan, declared, *transport::hostDevice().module({.functions = module->functions}),
                  module->name);
  }
  const auto [entry, isNew] = modules_.try_emplace({module, onDevice}, target_->modules.size());
  if (isNew) {
    const transport::KernelCode code =
        built_.side(onDevice).compile(definition.kernelCode(tactic), match.instance->creator()->library.empty());
    const int32_t binary = code.binary.empty() ? -1 : engine_.segment(Blob::copyOf(bytesOf(code.binary)));
    target_->modules.push_back({{}, code.name, code.source, code.ptx, binary, code.architecture, code.oldestDriver});
  }
  return entry->second;
}

std::unique_ptr<format::PartT> TargetWriter::writePart(const Stage& stage, size_t index) {
  pb::ModelProto proto;
  proto.set_ir_version(std::min(model_.proto.ir_version(), kNewestIrVersion));
  *proto.mutable_opset_import() = model_.proto.opset_import();
  *proto.mutable_functions() = model_.proto.functions();
  pb::GraphProto& graph = *proto.mutable_graph();
  graph.set_name("part" + std::to_string(index));
  for (const pb::NodeProto* node : stage.nodes) *graph.add_node() = *node;

  auto part = std::make_unique<format::PartT>();
  part->on_device = stage.onDevice;
  std::map<std::string, int64_t> opCounts;
  adoptGuests(graph, *part, opCounts, findFreeNodes(graph, model_, analysis_));
  declareBorders(graph, *part, index);
  if (!part->guests.empty()) importOpset(proto, FERRULE_GUEST_DOMAIN);
  for (const auto& [op, count] : opCounts) part->op_counts.push_back({{}, op, count});
  part->delegate = engine_.plugin(*delegate_);
  part->model = engine_.segment(serialize(proto));
  return part;
}

void TargetWriter::adoptGuests(pb::GraphProto& graph, format::PartT& part, std::map<std::string, int64_t>& opCounts,
                               const std::unordered_set<std::string>& free) {
  std::unordered_set<std::string> described;
  for (const auto* infos : {&graph.value_info(), &graph.output()}) {
    for (const pb::ValueInfoProto& info : *infos) described.insert(info.name());
  }
  for (pb::NodeProto& node : *graph.mutable_node()) {
    const Match& match = analysis_.matches.at(node.name());
    const bool onDevice = part.on_device && runsOn(match, built_.main().machine());
    if (!(onDevice || runsOn(match, built_.side(false).machine())) || free.contains(node.name())) {
      ++opCounts[qualifiedName(domainOf(node.domain()), node.op_type())];
      forEachSubgraph(node, [&](pb::GraphProto& inner) { adoptGuests(inner, part, opCounts, free); });
      continue;
    }
    // Each guest is a type of its own, with exactly its tensors. That leaves the delegate's operator of the same name
    // to the nodes that ours refused.
    format::GuestT& group = *part.guests.emplace_back(std::make_unique<format::GuestT>());
    format::NodeT& guest = *group.nodes.emplace_back(writeNode(node, onDevice, true));
    group.outputs = guest.outputs;
    for (int i = 0; i < node.input_size(); ++i) {
      if (!node.input(i).empty() && !match.cases[0].constants[i]) group.inputs.push_back(guest.inputs[i]);
    }
    group.type = node.op_type() + "_" + std::to_string(part.guests.size());
    pb::NodeProto renamed;
    renamed.set_name(node.name());
    renamed.set_domain(FERRULE_GUEST_DOMAIN);
    renamed.set_op_type(group.type);
    for (int i = 0; i < node.input_size(); ++i) {
      if (!node.input(i).empty() && !match.cases[0].constants[i]) renamed.add_input(node.input(i));
    }
    for (size_t i = 0; i < guest.outputs.size(); ++i) {
      const std::string& name = engine_.nameOfValue(guest.outputs[i]);
      renamed.add_output(name);
      if (i >= match.outputTypes.size() || described.contains(name)) continue;
      pb::ValueInfoProto& info = *graph.add_value_info();
      info.set_name(name);
      *info.mutable_type() = match.outputTypes[i];
    }
    node.Swap(&renamed);
  }
}

void TargetWriter::declareBorders(pb::GraphProto& graph, format::PartT& part, size_t index) {
  std::unordered_map<std::string, pb::ValueInfoProto> guestOutputs;
  for (const pb::ValueInfoProto& info : graph.value_info()) guestOutputs[info.name()] = info;
  graph.clear_value_info();

  std::unordered_set<std::string> known;
  for (const pb::NodeProto& node : graph.node()) {
    for (const std::string& name : namesReadBy(node)) {
      if (!known.insert(name).second) continue;
      if (const auto constant = initializers_.find(name); constant != initializers_.end()) {
        *graph.add_initializer() = *constant->second;
        if (constant->second->data_location() == pb::TensorProto::EXTERNAL) part.weights.push_back(engine_.value(name));
      } else if (const auto sparse = sparseInitializers_.find(name); sparse != sparseInitializers_.end()) {
        *graph.add_sparse_initializer() = *sparse->second;
      } else {
        part.inputs.push_back(engine_.value(name));
        pb::ValueInfoProto& input = *graph.add_input();
        input.set_name(name);
        *input.mutable_type() = analysis_.types.at(name);
      }
    }
    for (const std::string& name : node.output()) {
      known.insert(name);
      const auto guest = guestOutputs.find(name);
      const auto declared = declared_.find(name);
      const pb::ValueInfoProto* info = guest != guestOutputs.end() && guest->second.type().tensor_type().has_shape()
                                           ? &guest->second
                                       : declared != declared_.end() ? declared->second
                                                                     : nullptr;
      const auto reader = lastReader_.find(name);
      if (reader != lastReader_.end() && reader->second > index) {
        part.outputs.push_back(engine_.value(name));
        pb::ValueInfoProto& output = *graph.add_output();
        output = info != nullptr ? *info : makeValueInfo(name, typeOf(analysis_.types.at(name)));
        if (info == nullptr && isMessage(analysis_.types.at(name))) *output.mutable_type() = analysis_.types.at(name);
      } else if (info != nullptr) {
        *graph.add_value_info() = *info;
      }
    }
  }
}

}  // namespace ferrule::detail

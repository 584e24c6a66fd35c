#include <onnx/defs/parser.h>
#include <onnx/shape_inference/implementation.h>
#include <onnx/version_converter/convert.h>
#include <ferrule/onnx.hpp>

#include <algorithm>
#include <set>

#include "builder/proto.hpp"
#include "core/fail.hpp"
#include "core/words.hpp"

namespace ferrule::onnx {
namespace {

using namespace detail;
using Infos = google::protobuf::RepeatedPtrField<pb::ValueInfoProto>;

constexpr int kLeastOpset = 13;

// These helpers write nodes by their names in ONNX, as an exporter does; the registry decides who runs them.
constexpr const char* kLetterboxDomain = "ferrule";
constexpr const char* kLetterbox = "Letterbox";

template <class Edit>
Model editModel(const char* action, std::span<const std::byte> bytes, const Edit& edit) try {
  pb::ModelProto model = parseModel(bytes);
  dropInitializersFromInputs(model);
  edit(model);
  const Blob result = serialize(model);
  return {result.view().begin(), result.view().end()};
} catch (...) {
  rethrowWith(ErrorCode::kInvalidModel, std::string("cannot ") + action);
}

/// Turns an input or an output into an inner tensor, and gives its description.
pb::ValueInfoProto takeOut(pb::GraphProto& graph, Infos& infos, const std::string& name, const char* role) {
  const auto found = name.empty() && infos.size() == 1
                         ? infos.begin()
                         : std::ranges::find(infos, name, [](const auto& each) { return each.name(); });
  if (found == infos.end()) {
    fail(ErrorCode::kInvalidArgument, "the model has no {} {:?}; it has {}", role, name,
         listedNames(infos, &pb::ValueInfoProto::name));
  }
  pb::ValueInfoProto info = *graph.add_value_info() = *found;
  infos.erase(found);
  return info;
}

/// Adds nodes, written in ONNX's text form, whose names stay apart from the graph's. No name of the user's is parsed.
class Splice {
 public:
  Splice(pb::GraphProto& graph, const std::string& stem) : graph_(graph), prefix_(stem + "/") {
    std::set<std::string> taken;
    forEachNode(graph, [&](const pb::NodeProto& node) { taken.insert(node.output().begin(), node.output().end()); });
    for (const std::string& name : namesDefinedIn(graph)) taken.insert(name);
    const auto clashes = [&] {
      return taken.lower_bound(prefix_) != taken.end() && taken.lower_bound(prefix_)->starts_with(prefix_);
    };
    while (clashes()) prefix_.insert(0, "_");
  }

  std::string nameOf(const std::string& local) const {
    return bound_.contains(local) ? bound_.at(local) : prefix_ + local;
  }
  void bind(const std::string& local, const std::string& name) { bound_[local] = name; }

  /// Makes `name` free for a new input or output, by renaming the inner tensor that has it.
  void vacate(const std::string& name) {
    const auto isNamed = [&](const pb::ValueInfoProto& info) { return info.name() == name; };
    if (std::ranges::any_of(graph_.input(), isNamed) || std::ranges::any_of(graph_.output(), isNamed)) {
      fail(ErrorCode::kInvalidArgument, "the model has another input or output named {:?}", name);
    }
    const std::string other = prefix_ + "model/" + name;
    rename(graph_, name, other);
    for (auto& [local, bound] : bound_) bound = bound == name ? other : bound;
  }

  void add(const char* text) {
    pb::NodeList nodes;
    if (const auto status = pb::OnnxParser::Parse(nodes, text); !status.IsOK())
      throw std::logic_error(status.ErrorMessage());
    for (pb::NodeProto& node : nodes) {
      node.set_name(prefix_ + node.output(0));
      for (std::string& name : *node.mutable_input()) name = nameOf(name);
      for (std::string& name : *node.mutable_output()) name = nameOf(name);
      graph_.add_node()->Swap(&node);
    }
  }

  template <class T>
  void constant(const std::string& local, const std::vector<T>& values) {
    *graph_.add_initializer() = makeTensorProto(nameOf(local), Tensor(values.data(), {std::ssize(values)}));
  }

 private:
  static void rename(pb::GraphProto& graph, const std::string& from, const std::string& to) {
    for (Infos* infos : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
      for (auto& info : *infos) info.set_name(info.name() == from ? to : info.name());
    }
    for (auto& tensor : *graph.mutable_initializer()) tensor.set_name(tensor.name() == from ? to : tensor.name());
    for (pb::NodeProto& node : *graph.mutable_node()) {
      std::ranges::replace(*node.mutable_input(), from, to);
      std::ranges::replace(*node.mutable_output(), from, to);
      forEachSubgraph(node, [&](pb::GraphProto& inner) { rename(inner, from, to); });
    }
  }

  pb::GraphProto& graph_;
  std::string prefix_;
  std::map<std::string, std::string> bound_;
};

const pb::AttributeProto& attributeOf(const pb::NodeProto& node, const char* name) {
  const auto found = std::ranges::find(node.attribute(), name, [](const auto& each) { return each.name(); });
  return found != node.attribute().end() ? *found : pb::AttributeProto::default_instance();
}

void insertLetterbox(pb::ModelProto& model, const LetterboxOptions& options) {
  pb::GraphProto& graph = *model.mutable_graph();
  if (std::ranges::any_of(graph.node(), [](const auto& node) { return node.name().ends_with("nms/outBoxes"); })) {
    fail(ErrorCode::kInvalidArgument, "Letterbox must be added before NMS, which then maps the boxes back");
  }
  Splice splice(graph, "letterbox");
  const pb::ValueInfoProto planes = takeOut(graph, *graph.mutable_input(), options.input, "input");
  const std::vector<int64_t> dims = dimsOf(planes.type()).value_or(std::vector<int64_t>(4, -1));
  if (!isFloat(typeOf(planes.type())) || dims.size() != 4 || (dims[1] != 3 && dims[1] != -1)) {
    fail(ErrorCode::kInvalidArgument, "input {:?} must be float [N, 3, height, width], but is {} {}", planes.name(),
         ferrule::nameOf(typeOf(planes.type())), toString(dims));
  }
  Fields fields = options.fields;
  for (const auto& [side, size] : {std::pair("height", dims[2]), std::pair("width", dims[3])}) {
    const FieldValue& chosen = fields.try_emplace(side, size).first->second;
    if (chosen == FieldValue(int64_t{-1}))
      fail(ErrorCode::kInvalidArgument, "the input's {0} is dynamic, so `{0}` must be given", side);
    if (size >= 0 && chosen != FieldValue(size))
      fail(ErrorCode::kInvalidArgument, "the input's {} is {}, not {}", side, size, toText(chosen));
  }

  const bool isFloat32 = typeOf(planes.type()) == DataType::kFloat32;
  splice.bind(isFloat32 ? "planes" : "narrowed", planes.name());
  splice.vacate(options.image);
  splice.bind("image", options.image);
  const int first = graph.node_size();
  splice.add("{ planes, placement = ferrule.Letterbox(image) }");
  for (const auto& [name, value] : fields) setAttribute(*graph.mutable_node(first), name, value);
  if (!isFloat32) {
    splice.add("{ narrowed = Cast(planes) }");
    setAttribute(*graph.mutable_node(first + 1), "to", static_cast<int64_t>(typeOf(planes.type())));
  }
  auto& nodes = *graph.mutable_node();
  std::rotate(nodes.pointer_begin(), nodes.pointer_begin() + first, nodes.pointer_end());
  importOpset(model, kLetterboxDomain);

  const bool isNv12 = attributeOf(graph.node(0), "format").s() == "nv12";
  pb::ValueInfoProto image =
      makeValueInfo(options.image, DataType::kUInt8, isNv12 ? Dims({-1, -1, -1}) : Dims({-1, -1, -1, 3}));
  if (planes.type().tensor_type().has_shape()) {
    *image.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim(0) =
        planes.type().tensor_type().shape().dim(0);
  }
  *graph.add_input() = image;
}

/// From `corners` in the model's input to `outBoxes` in the photograph, and within it.
void undoLetterbox(Splice& splice, pb::NodeProto& letterbox, bool isNormalized) {
  if (letterbox.output_size() < 2) letterbox.add_output();
  if (letterbox.output(1).empty()) letterbox.set_output(1, splice.nameOf("placement"));
  splice.bind("placement", letterbox.output(1));
  splice.bind("image", letterbox.input(0));
  const auto unit = [&](const char* side) {
    return isNormalized ? static_cast<float>(attributeOf(letterbox, side).i()) : 1.0F;
  };
  const float rows = attributeOf(letterbox, "format").s() == "nv12" ? 1.5F : 1.0F;
  splice.constant<float>("unit", {unit("width"), unit("height"), unit("width"), unit("height")});
  splice.constant<float>("perPixel", {1, rows, 1, rows});
  splice.add(R"({
    ratioAt = Constant<value_ints = [0]>()
    marginAt = Constant<value_ints = [1, 2, 1, 2]>()
    sidesAt = Constant<value_ints = [2, 1, 2, 1]>()
    origin = Constant<value_float = 0.0>()
    placed = Gather(placement, outBatch)
    ratio = Gather<axis = 1>(placed, ratioAt)
    margin = Gather<axis = 1>(placed, marginAt)
    inInput = Mul(corners, unit)
    inPicture = Sub(inInput, margin)
    inPhoto = Div(inPicture, ratio)
    imageShape = Shape(image)
    storedSides = Gather(imageShape, sidesAt)
    floatSides = Cast<to = 1>(storedSides)
    sides = Div(floatSides, perPixel)
    notBefore = Max(inPhoto, origin)
    outBoxes = Min(notBefore, sides)
  })");
}

void addSelection(Splice& splice, const NmsOptions& options) {
  splice.constant<int64_t>("most", {options.maxPerClass});
  splice.constant<float>("iou", {options.iouThreshold});
  splice.constant<float>("least", {options.scoreThreshold});
  splice.add("{ allBoxes = Cast<to = 1>(boxes)  allScores = Cast<to = 1>(scores) }");
  splice.add(options.classesFirst ? "{ byClass = Identity(allScores) }"
                                  : "{ byClass = Transpose<perm = [0, 2, 1]>(allScores) }");
  if (options.backgroundClass) {
    splice.constant<int64_t>("background", {*options.backgroundClass});
    splice.constant<int64_t>("next", {*options.backgroundClass + 1});
    splice.add(R"({
      first = Constant<value_ints = [0]>()
      end = Constant<value_ints = [2147483647]>()
      classAxis = Constant<value_ints = [1]>()
      before = Slice(byClass, first, background, classAxis)
      after = Slice(byClass, next, end, classAxis)
      wanted = Concat<axis = 1>(before, after)
    })");
  } else {
    splice.bind("wanted", splice.nameOf("byClass"));
    splice.bind("rank", splice.nameOf("outClasses"));
  }
  splice.add(options.centered
                 ? "{ selected = NonMaxSuppression<center_point_box = 1>(allBoxes, wanted, most, iou, least) }"
                 : "{ selected = NonMaxSuppression(allBoxes, wanted, most, iou, least) }");
  splice.add(R"({
    batchAt = Constant<value_int = 0>()
    classAt = Constant<value_int = 1>()
    boxAt = Constant<value_ints = [0, 2]>()
    outBatch = Gather<axis = 1>(selected, batchAt)
    rank = Gather<axis = 1>(selected, classAt)
    outScores = GatherND(wanted, selected)
    which = Gather<axis = 1>(selected, boxAt)
    kept = GatherND(allBoxes, which)
  })");
  if (options.backgroundClass) {
    splice.add(
        "{ isAfter = GreaterOrEqual(rank, background)  skipped = Cast<to = 7>(isAfter)  outClasses = Add(rank, "
        "skipped) }");
  }
  splice.add(!options.centered ? "{ corners = Identity(kept) }" : R"({
    centreAt = Constant<value_ints = [0, 1, 0, 1]>()
    sizeAt = Constant<value_ints = [2, 3, 2, 3]>()
    halves = Constant<value_floats = [-0.5, -0.5, 0.5, 0.5]>()
    centres = Gather<axis = 1>(kept, centreAt)
    sizes = Gather<axis = 1>(kept, sizeAt)
    reach = Mul(sizes, halves)
    corners = Add(centres, reach)
  })");
}

void appendNms(pb::ModelProto& model, const NmsOptions& options) {
  if (options.maxPerClass < 1) fail(ErrorCode::kInvalidArgument, "the most for each class must be 1 or more");
  if (!(options.iouThreshold >= 0 && options.iouThreshold <= 1))
    fail(ErrorCode::kInvalidArgument, "the IoU threshold must be from 0 to 1");
  if (opsetOf(model, "").value_or(kLeastOpset) < kLeastOpset) {
    pb::shape_inference::InferShapes(model);
    model = pb::version_conversion::ConvertVersion(model, kLeastOpset);
    model.set_ir_version(std::max<int64_t>(model.ir_version(), 7));
  }
  importOpset(model, "", kLeastOpset);

  pb::GraphProto& graph = *model.mutable_graph();
  Splice splice(graph, "nms");
  splice.bind("boxes", takeOut(graph, *graph.mutable_output(), options.boxes, "output").name());
  const pb::ValueInfoProto scores = takeOut(graph, *graph.mutable_output(), options.scores, "output");
  splice.bind("scores", scores.name());
  const std::vector<int64_t> dims = dimsOf(scores.type()).value_or(std::vector<int64_t>(3, -1));
  if (dims.size() != 3)
    fail(ErrorCode::kInvalidArgument, "the scores must have three axes, but are {}", toString(dims));
  const int64_t classes = dims[options.classesFirst ? 1 : 2];
  if (const auto background = options.backgroundClass;
      background && (*background < 0 || *background >= (classes < 0 ? INT32_MAX : classes))) {
    fail(ErrorCode::kInvalidArgument, "the scores are {}, so they have no class {}", toString(dims), *background);
  }
  const std::array outputs{std::pair("outBoxes", makeValueInfo("boxes", DataType::kFloat32, Dims({-1, 4}))),
                           std::pair("outScores", makeValueInfo("scores", DataType::kFloat32, Dims({-1}))),
                           std::pair("outClasses", makeValueInfo("classes", DataType::kInt64, Dims({-1}))),
                           std::pair("outBatch", makeValueInfo("batch", DataType::kInt64, Dims({-1})))};
  for (const auto& [local, info] : outputs) {
    splice.vacate(info.name());
    splice.bind(local, info.name());
    *graph.add_output() = info;
  }
  addSelection(splice, options);

  auto& nodes = *graph.mutable_node();
  const auto letterbox = std::ranges::find_if(nodes, [](const pb::NodeProto& node) {
    return node.domain() == kLetterboxDomain && node.op_type() == kLetterbox && node.input_size() == 1 &&
           node.output_size() > 0;
  });
  letterbox != nodes.end() ? undoLetterbox(splice, *letterbox, options.normalized)
                           : splice.add("{ outBoxes = Identity(corners) }");
}

}  // namespace

Model read(const std::filesystem::path& path) {
  return editModel(("read " + path.string()).c_str(), InputFile(path).readAll().view(), [&](pb::ModelProto& model) {
    forEachTensor(model, true, [&](pb::TensorProto& tensor) { inlineExternalData(tensor, path); });
  });
}

Model addLetterbox(std::span<const std::byte> model, const LetterboxOptions& options) {
  return editModel("add Letterbox", model, [&](pb::ModelProto& proto) { insertLetterbox(proto, options); });
}

Model addNms(std::span<const std::byte> model, const NmsOptions& options) {
  return editModel("add NMS", model, [&](pb::ModelProto& proto) { appendNms(proto, options); });
}

}  // namespace ferrule::onnx

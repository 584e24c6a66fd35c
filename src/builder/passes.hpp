/// The builder's passes, in the order in which they run. Each is in a file of its own.
#pragma once

#include <ferrule/builder.hpp>
#include <ferrule/registry.hpp>

#include <vector>

#include "builder/build_target.hpp"
#include "builder/graph.hpp"
#include "builder/matching.hpp"
#include "builder/progress.hpp"

namespace ferrule::detail {

/// import.cpp. Local functions that none of `operators` implements are inlined, and Constant nodes become constants.
/// The inputs get their facts from the model and from `ranges`.
Graph importGraph(pb::ModelProto model, const ModelPath& path, const std::vector<CreatorHandle>& operators,
                  const std::map<std::string, ShapeRange>& ranges);

/// prune.cpp. Puts the nodes in an order that can run, the given one wherever that can. Drops the nodes, the optional
/// outputs and the constants that nothing needs.
void sortAndPrune(Graph& graph);

/// merge.cpp. Lets the readers of an Identity read its input, and those of a Cast or a Where that is known to change
/// nothing.
void removeIdentities(Graph& graph);

/// infer.cpp. Finds each node's operator and the facts about its outputs. With `folds`, it computes the nodes whose
/// results are constants, and puts its branch in place of an If whose condition is one.
void inferFacts(Graph& graph, Matcher& matcher, bool folds);

enum class Likeness : uint8_t {
  kSameInputs,
  /// Also equal sizes that were read from different tensors. That gives a tensor new readers, which would keep a
  /// pattern round it from being replaced.
  kSameSizes,
};

/// merge.cpp. Computes once what several standard nodes compute alike.
void mergeRepeats(Graph& graph, Likeness likeness);

// The rest are run for each target.

/// replace_patterns.cpp. Puts operators in place of the patterns that they declare.
void replacePatterns(Graph& graph, Matcher& matcher, BuildTarget& target);

struct Delegation {
  bool isAllowed = true;  ///< Whether a node may go to a delegate, or to the CPU beside a device.
  bool hasDelegate = true;
  bool optimizes = true;          ///< Whether the passes after it run, on which the dense operators' speed depends.
  std::function<bool()> hasCuda;  ///< Whether the delegate can compute on a GPU. Asking it opens its library.
};

/// assign.cpp. Says where each node runs, and throws for one that can run nowhere. Gives where the delegate runs.
Site assignSites(Graph& graph, Matcher& matcher, BuildTarget& target, const Delegation& delegation);

/// fold_pads.cpp. Makes a Pad with zeros part of the convolution after it.
void foldPads(Graph& graph, Matcher& matcher);

/// fuse_normalizations.cpp. Makes a LayerNormalization or an RMSNormalization of its pieces.
void fuseNormalizations(Graph& graph, Matcher& matcher);

/// fuse_attention.cpp. Makes one node of a Softmax, the products before and after it, and their scale and mask.
void fuseAttention(Graph& graph, Matcher& matcher);

/// fold_scales.cpp. Makes normalizations, scales and biases part of the weights before them.
void foldScales(Graph& graph, Matcher& matcher, BuildTarget& target);
/// Whether that pass takes a BatchNormalization.
bool hasConstantStatistics(const Graph& graph, const Node& node);

/// merge_branches.cpp. Makes one convolution of two that read the same input and are added.
void mergeBranches(Graph& graph, Matcher& matcher);

/// fuse_products.cpp. Gives products with constant weights their activations and residual sums.
void fuseProducts(Graph& graph, Matcher& matcher, BuildTarget& target);
/// Whether the node is such a product, and the fields of a FusedGemm that multiplies as it does.
bool isLinearLayer(const Node& node, const Machine& host);
Fields fieldsOfLinearLayer(const Node& node);

/// gather_first.cpp. Picks rows before the linear layers, where only a few of their results are kept.
void gatherBeforeProducts(Graph& graph, Matcher& matcher);

/// fuse_convolutions.cpp. Gives convolutions their activations and residual sums.
void fuseConvolutions(Graph& graph, Matcher& matcher, BuildTarget& target);
/// Whether that pass makes a plain convolution of a ConvTranspose.
bool isTransposedByBlocks(const Graph& graph, const Node& node);

/// upsampling.cpp. Moves a 1×1 convolution's work on an enlarged image to before the Resize.
void convolveBeforeUpsampling(Graph& graph, Matcher& matcher);
/// How often a Resize on the CPU repeats each pixel along both axes of an image, if that is all that it does; otherwise
/// 0.
int64_t repeatsOf(const Graph& graph, const Node& node);

/// chain_convolutions.cpp. Makes one node of convolutions between which large tensors pass.
void chainConvolutions(Graph& graph, Matcher& matcher, BuildTarget& target);

/// fuse_chains.cpp. Makes one node of elementwise nodes that feed each other.
void fuseChains(Graph& graph, Matcher& matcher, BuildTarget& target);

/// join_splits.cpp. Lets a Concat read a tensor in place of its pieces.
void joinSplits(Graph& graph, Matcher& matcher);

/// partition.cpp. Makes the main body a list of regions, with at most one part among them.
void partition(Graph& graph, Site delegateSite);

/// layouts.cpp. Gives channels last to the operators that gain from it, and converts where a reader needs another.
void chooseLayouts(Graph& graph, Matcher& matcher, BuildTarget& target);

/// tactics.cpp. Of a node's tactics that stay within its side's limits at every known shape, the fastest at the likely
/// shape; where that is not known or the device absent, the operator's default.
void chooseTactics(Graph& graph, BuildTarget& target, int threads, Progress& progress);

}  // namespace ferrule::detail

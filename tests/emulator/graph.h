// CUDA graphs that are one chain of kernels. As on a GPU, a node keeps a copy of its arguments.
#pragma once

#include <deque>
#include <vector>

#include "launch.h"

namespace emulator {

// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelNode {
    const Function* function;
    unsigned grid[3], block[3], shared_bytes;
    void** arguments;
    void *extra, *kernel, *context;
};

struct FrozenLaunch {
    KernelNode shape;
    std::vector<std::vector<char>> arguments;

    FrozenLaunch(const KernelNode& node) : shape(node) {
        const Kernel& kernel = *node.function->kernel;
        for (size_t i = 0; i < kernel.parameter_count; ++i) {
            const char* bytes = static_cast<const char*>(node.arguments[i]);
            arguments.emplace_back(bytes, bytes + kernel.parameters[i].size);
        }
    }

    Status run() {
        std::vector<void*> pointers;
        for (auto& argument : arguments) pointers.push_back(argument.data());
        const auto &grid = shape.grid, &block = shape.block;
        return launch_kernel({shape.function->kernel,
                              {grid[0], grid[1], grid[2]},
                              {block[0], block[1], block[2]},
                              shape.shared_bytes,
                              pointers.data()},
                             shape.function->max_dynamic_shared_bytes);
    }
};

struct Graph {
    struct Node {
        const Graph* graph;
        size_t index;
        FrozenLaunch launch;
    };

    std::deque<Node> nodes;

    Node* add(Node* const* dependencies, size_t count, const KernelNode& kernel) {
        const bool chained = nodes.empty() || (count == 1 && dependencies[0] == &nodes.back());
        if (!chained) fault("a node of a graph does not depend on just the one before it");
        return &nodes.emplace_back(Node{this, nodes.size(), kernel});
    }
};

class Executable {
  public:
    explicit Executable(const Graph& graph) : graph_(&graph) {
        for (const Graph::Node& node : graph.nodes) launches_.push_back(node.launch);
    }

    Status set(const Graph::Node& node, const KernelNode& kernel) {
        if (node.graph != graph_) return refuse(invalid_value, "that node belongs to another graph");
        launches_.at(node.index) = kernel;
        return success;
    }

    Status run() {
        for (FrozenLaunch& launch : launches_) {
            if (const Status status = launch.run()) return status;
        }
        return success;
    }

  private:
    const Graph* graph_;
    std::vector<FrozenLaunch> launches_;
};

}  // namespace emulator

// What torch for XPU does to a SYCL queue, and dpctl cannot: host tasks and graphs. The host's compiler builds this.

#include <sycl/ext/oneapi/experimental/graph.hpp>
#include <sycl/queue.hpp>

#include <chrono>
#include <thread>

namespace graphs = sycl::ext::oneapi::experimental;
using Graph = graphs::command_graph<graphs::graph_state::modifiable>;

extern "C" {

// Holds up an in-order queue until `*is_open` is set or the time is over.
void hold_up(sycl::queue *queue, volatile bool *is_open, double seconds) {
    auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    queue->submit([=](sycl::handler &handler) {
        handler.host_task([=] {
            while (!*is_open && std::chrono::steady_clock::now() < deadline)
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
        });
    });
}

Graph *begin_recording(sycl::queue *queue) {
    auto graph = new Graph(queue->get_context(), queue->get_device());
    graph->begin_recording(*queue);
    return graph;
}

void end_recording(Graph *graph) { graph->end_recording(); }

void replay(Graph *graph, sycl::queue *queue) {
    auto executable = graph->finalize();
    queue->ext_oneapi_graph(executable);
    queue->wait();
}

// `queue` ends, and another begins at its address.
void renew(sycl::queue *queue, sycl::queue *other) { *queue = *other; }
}

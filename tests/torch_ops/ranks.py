"""Processes that form a gloo group on the loopback interface, and run the functions that a test sends them."""

import multiprocessing
import os
import pickle
from datetime import timedelta

import torch
import torch.distributed as dist

PATIENCE = 120
"""Seconds. A collective's own limit is far longer, so an error that arrives in time is not that limit's."""


class Ranks:
    def __init__(self, count, folder):
        context = multiprocessing.get_context("spawn")
        self._pipes, self.processes = [], []
        for rank in range(count):
            ours, theirs = context.Pipe()
            self.processes.append(context.Process(target=_serve, args=(theirs, rank, count, folder), daemon=True))
            self.processes[-1].start()
            theirs.close()
            self._pipes.append(ours)

    def attempt(self, size, function, *arguments):
        """Of each of the first `size` ranks, what `function(group, *arguments)` returned or raised; None if it died."""
        for pipe in self._pipes[:size]:
            pipe.send_bytes(pickle.dumps((size, function, arguments)))  # `send` would put tensors in shared memory
        return [self._answer(pipe) for pipe in self._pipes[:size]]

    def run(self, size, function, *arguments):
        answers = self.attempt(size, function, *arguments)
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    def _answer(self, pipe):
        if not pipe.poll(PATIENCE):
            self.stop()
            raise TimeoutError("a rank hangs")
        try:
            return pickle.loads(pipe.recv_bytes())
        except EOFError:
            return None

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()


def _serve(pipe, rank, count, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    limit = timedelta(seconds=10 * PATIENCE)
    dist.init_process_group("gloo", (folder / "store").as_uri(), limit, count, rank)
    groups = {size: dist.new_group(range(size), limit) for size in range(2, count)} | {count: dist.group.WORLD}
    while True:
        size, function, arguments = pickle.loads(pipe.recv_bytes())
        try:
            answer = function(groups[size], *arguments)
        except Exception as error:
            answer = error
        pipe.send_bytes(pickle.dumps(answer))

"""The LangGraph benchmark peer: a graph of ten durable steps, each of which increments a number.

Usage: langgraph_chain.py SECONDS. Prints the steps per second of each set-up, as a JSON object.
"""

import json
import multiprocessing
import random
import sys
import time
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

STEP_COUNT = 10
# The process count and the threads per process, by the set-up's name.
SETUPS = {
    "1 process of 1 thread": (1, 1),
    "1 process of 4 threads": (1, 4),
    "2 processes of 1 thread": (2, 1),
    "2 processes of 4 threads": (2, 4),
}


class State(TypedDict):
    number: int


def increment_number(state: State) -> State:
    return {"number": state["number"] + 1}


def build_chain() -> StateGraph[State]:
    chain = StateGraph(State)
    previous_node = START
    for index in range(STEP_COUNT):
        chain.add_node(f"step{index}", increment_number)
        chain.add_edge(previous_node, f"step{index}")
        previous_node = f"step{index}"
    return chain


def measure_process(database_path: str, thread_count: int, seconds: float) -> float:
    """Repeats the chain on `thread_count` threads, after a warm-up. Returns the steps per second."""
    with SqliteSaver.from_conn_string(database_path) as checkpointer, ThreadPoolExecutor(thread_count) as threads:
        graph = build_chain().compile(checkpointer=checkpointer)

        def repeat_runs(deadline: float) -> int:
            step_count = 0
            while step_count == 0 or time.monotonic() < deadline:
                initial_value = random.getrandbits(32)
                result = graph.invoke(
                    {"number": initial_value}, {"configurable": {"thread_id": uuid.uuid4().hex}}, durability="sync"
                )
                if result["number"] != initial_value + STEP_COUNT:
                    raise ValueError(f"expected {initial_value} + {STEP_COUNT}, received {result}")
                step_count += STEP_COUNT
            return step_count

        repeat_runs(time.monotonic() + seconds / 8)
        start_time = time.monotonic()
        step_count = sum(threads.map(repeat_runs, [start_time + seconds] * thread_count))
        return step_count / (time.monotonic() - start_time)


def measure_setup(process_count: int, thread_count: int, seconds: float) -> float:
    """Returns the total steps per second. Each process has its own database, so none waits for a lock."""
    # With `fork` the processes start together, since they need not import LangGraph again.
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("fork")) as processes:
        futures = [
            processes.submit(measure_process, f"{uuid.uuid4().hex}.sqlite", thread_count, seconds)
            for _ in range(process_count)
        ]
        return sum(future.result() for future in futures)


if __name__ == "__main__":
    print(json.dumps({name: measure_setup(*counts, float(sys.argv[1])) for name, counts in SETUPS.items()}))

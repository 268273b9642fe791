"""A language model behind HTTP, with one replica for each GPU, or else for each node.

rayrig run --nodes 2 -- python examples/serve_model.py
curl 127.0.0.1:8000 --json '{"prompt": "One, two, three, four,"}'
"""

import argparse
import signal

import ray
from ray import serve

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
parser.add_argument("--port", type=int, default=8000)
args = parser.parse_args()


@serve.deployment
class Completer:
    def __init__(self, name):
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModelForCausalLM.from_pretrained(name).to(self.device)

    async def __call__(self, request):
        prompt = self.tokenizer((await request.json())["prompt"], return_tensors="pt").to(self.device)
        tokens = self.model.generate(**prompt, max_new_tokens=16, pad_token_id=self.tokenizer.eos_token_id)
        return {"text": self.tokenizer.decode(tokens[0]), "device": self.device}


ray.init()
gpus = int(ray.cluster_resources().get("GPU", 0))
replicas = Completer.options(num_replicas=gpus or len(ray.nodes()), ray_actor_options={"num_gpus": min(gpus, 1)})
# Requests need no login, so only the head's loopback listens.
serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": args.port})
serve.run(replicas.bind(args.model))
print(f"serving on http://127.0.0.1:{args.port}; Ctrl-C ends it", flush=True)
signal.pause()

import pytest
import safetensors.torch
import torch

from voxloom import InputError
from voxloom.nn.resnet import ResNet


@pytest.mark.parametrize(
    ("name", "published", "widest"), [("resnet18", 11_689_512, 512), ("resnet50", 25_557_032, 2048)]
)
def test_the_networks_have_their_published_size(name, published, widest):
    with torch.device("meta"):
        network = ResNet(name).eval()
        shapes = [tuple(each.shape[1:]) for each in network(torch.empty(1, 3, 64, 96))]
    assert sum(each.numel() for each in network.parameters()) + 1000 * (widest + 1) == published
    assert shapes == [(widest >> 3 - stage, 16 >> stage, 24 >> stage) for stage in range(4)]


def test_weights_come_from_a_local_file(tmp_path):
    source = ResNet(stages=2)
    safetensors.torch.save_file(source.state_dict(), tmp_path / "weights.safetensors")
    torch.save(source.state_dict(), tmp_path / "weights.pth")
    for name in ("weights.safetensors", "weights.pth"):
        assert ResNet(stages=1).load_pretrained(tmp_path / name).conv1.weight.equal(source.conv1.weight)
    with pytest.raises(InputError, match="does not hold the weights of resnet50"):
        ResNet("resnet50", stages=1).load_pretrained(tmp_path / "weights.pth")
    (tmp_path / "weights.pth").write_text("nothing")
    with pytest.raises(InputError, match="damaged"):
        source.load_pretrained(tmp_path / "weights.pth")

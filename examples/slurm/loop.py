from pathlib import Path

import monai
import numpy as np
import torch

import tilewise as tw

torch.manual_seed(0)  # Every rank must draw the same batches.
unet = monai.networks.nets.UNet(3, 1, 2, channels=(16, 32, 64), strides=(2, 2), num_res_units=2)
unet = tw.compile(unet, split={"depth": tw.ranks()})
optimizer = torch.optim.AdamW(unet.parameters(), 0.01)
criterion = monai.losses.DiceCELoss(to_onehot_y=True, softmax=True)

names = sorted(path.name for path in Path("scans").iterdir())
for epoch in range(3):
    for index in torch.randperm(len(names)):
        scan = tw.open(f"scans/{names[index]}")[None, None]  # Each rank reads its own slab.
        mask = torch.from_numpy(np.load(f"masks/{names[index]}"))[None, None]
        optimizer.zero_grad()
        loss = criterion(unet(scan), mask.long())
        loss.backward()
        optimizer.step()
    if tw.rank() == 0:
        print(f"epoch {epoch} on {tw.ranks()} ranks: loss {loss.item():.4f}")
        torch.save(unet.state_dict(), "unet.pt")

import monai
import torch

import tilewise as tw

torch.manual_seed(0)
unet = monai.networks.nets.UNet(3, 1, 2, channels=(16, 32, 64), strides=(2, 2), num_res_units=2)
model = tw.from_torch(unet, torch.zeros(1, 1, 48, 48, 48), split={"depth": tw.ranks()})

flip = tw.transforms.RandomFlip()
scans = tw.readers.volumes("scans/*.npy", "masks/*.npy", classes=2, transforms=[flip])
loss = monai.losses.DiceCELoss(to_onehot_y=True, softmax=True)
model.fit(scans, loss=loss, optimizer=tw.AdamW(0.01), epochs=5, checkpoint_dir="checkpoints")

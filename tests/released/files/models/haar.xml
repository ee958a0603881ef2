<?xml version="1.0"?>
<opencv_storage>
<cascade type_id="opencv-cascade-classifier">
  <stageType>BOOST</stageType>
  <featureType>HAAR</featureType>
  <height>24</height>
  <width>24</width>
  <haarvest>"{%22label%22:%22badge%22,%22defaults%22:{}}"</haarvest>
  <stageParams><maxWeakCount>44</maxWeakCount></stageParams>
  <featureParams><maxCatCount>0</maxCatCount></featureParams>
  <stageNum>3</stageNum>
  <stages>
    <_>
      <maxWeakCount>1</maxWeakCount>
      <stageThreshold>0.75174254</stageThreshold>
      <weakClassifiers>
<_><internalNodes>0 -1 0 0.11046207</internalNodes><leafValues>-0.98537475 0.82542115</leafValues></_>
      </weakClassifiers>
    </_>
    <_>
      <maxWeakCount>3</maxWeakCount>
      <stageThreshold>-1.0256368</stageThreshold>
      <weakClassifiers>
<_><internalNodes>0 -1 1 -0.010017712</internalNodes><leafValues>0.6676923 -0.78909093</leafValues></_>
<_><internalNodes>0 -1 2 0.006412953</internalNodes><leafValues>-0.37313056 0.7017322</leafValues></_>
<_><internalNodes>0 -1 3 -0.013844769</internalNodes><leafValues>0.53584313 -0.5783893</leafValues></_>
      </weakClassifiers>
    </_>
    <_>
      <maxWeakCount>44</maxWeakCount>
      <stageThreshold>0.9894696</stageThreshold>
      <weakClassifiers>
<_><internalNodes>0 -1 4 0.2217159</internalNodes><leafValues>-0.27236775 0.4591284</leafValues></_>
<_><internalNodes>0 -1 5 0.02294068</internalNodes><leafValues>-0.3447355 0.2258528</leafValues></_>
<_><internalNodes>0 -1 6 0.01689808</internalNodes><leafValues>-0.19784215 0.3087476</leafValues></_>
<_><internalNodes>0 -1 7 0.045701027</internalNodes><leafValues>-0.29963386 0.18651325</leafValues></_>
<_><internalNodes>0 -1 8 -0.017929994</internalNodes><leafValues>0.16011688 -0.2559885</leafValues></_>
<_><internalNodes>0 -1 9 0.018310383</internalNodes><leafValues>-0.16669403 0.24490623</leafValues></_>
<_><internalNodes>0 -1 10 0.007343009</internalNodes><leafValues>-0.3011641 0.15853445</leafValues></_>
<_><internalNodes>0 -1 11 0.19862078</internalNodes><leafValues>-0.29124707 0.13744071</leafValues></_>
<_><internalNodes>0 -1 12 -0.0070880502</internalNodes><leafValues>0.24854276 -0.1521188</leafValues></_>
<_><internalNodes>0 -1 13 -0.106362045</internalNodes><leafValues>0.13361727 -0.23693852</leafValues></_>
<_><internalNodes>0 -1 14 0.021424405</internalNodes><leafValues>-0.2819098 0.10258806</leafValues></_>
<_><internalNodes>0 -1 15 0.00213027</internalNodes><leafValues>-0.26182178 0.10499413</leafValues></_>
<_><internalNodes>0 -1 16 -0.0052975453</internalNodes><leafValues>0.24624315 -0.101221025</leafValues></_>
<_><internalNodes>0 -1 17 -0.0118744</internalNodes><leafValues>0.11090389 -0.22267577</leafValues></_>
<_><internalNodes>0 -1 18 0.008510388</internalNodes><leafValues>-0.13450298 0.26218256</leafValues></_>
<_><internalNodes>0 -1 19 -0.010298658</internalNodes><leafValues>0.25139165 -0.11785861</leafValues></_>
<_><internalNodes>0 -1 20 -0.0010684542</internalNodes><leafValues>0.11939795 -0.19233303</leafValues></_>
<_><internalNodes>0 -1 21 0.005686797</internalNodes><leafValues>-0.092807755 0.22193535</leafValues></_>
<_><internalNodes>0 -1 22 -0.08757303</internalNodes><leafValues>0.26473123 -0.08688587</leafValues></_>
<_><internalNodes>0 -1 23 -0.0019788593</internalNodes><leafValues>-0.29747933 0.0748248</leafValues></_>
<_><internalNodes>0 -1 24 0.008344974</internalNodes><leafValues>-0.094720274 0.21701448</leafValues></_>
<_><internalNodes>0 -1 25 0.0047246516</internalNodes><leafValues>0.07775927 -0.24589193</leafValues></_>
<_><internalNodes>0 -1 26 0.0064820275</internalNodes><leafValues>-0.093519755 0.21147227</leafValues></_>
<_><internalNodes>0 -1 27 -0.017769024</internalNodes><leafValues>0.22260793 -0.11567711</leafValues></_>
<_><internalNodes>0 -1 28 -0.0004516095</internalNodes><leafValues>0.082087435 -0.24799788</leafValues></_>
<_><internalNodes>0 -1 29 0.0023405217</internalNodes><leafValues>0.076194905 -0.2341131</leafValues></_>
<_><internalNodes>0 -1 30 -0.006141519</internalNodes><leafValues>0.22585721 -0.080577664</leafValues></_>
<_><internalNodes>0 -1 31 -0.0008032918</internalNodes><leafValues>0.061004728 -0.27792442</leafValues></_>
<_><internalNodes>0 -1 32 -0.0029696524</internalNodes><leafValues>0.078907184 -0.2112518</leafValues></_>
<_><internalNodes>0 -1 33 0.0071954727</internalNodes><leafValues>-0.08628941 0.1892738</leafValues></_>
<_><internalNodes>0 -1 34 -0.002226632</internalNodes><leafValues>0.21885465 -0.10945737</leafValues></_>
<_><internalNodes>0 -1 35 0.042046547</internalNodes><leafValues>-0.24416426 0.08232059</leafValues></_>
<_><internalNodes>0 -1 36 0.012407482</internalNodes><leafValues>0.08267672 -0.16672152</leafValues></_>
<_><internalNodes>0 -1 37 0.013486996</internalNodes><leafValues>-0.18901803 0.08196084</leafValues></_>
<_><internalNodes>0 -1 38 -0.0069769435</internalNodes><leafValues>0.16198622 -0.09831343</leafValues></_>
<_><internalNodes>0 -1 39 -0.005960835</internalNodes><leafValues>0.11546647 -0.118009865</leafValues></_>
<_><internalNodes>0 -1 40 0.0071954727</internalNodes><leafValues>-0.089323714 0.16910812</leafValues></_>
<_><internalNodes>0 -1 41 -0.0034818128</internalNodes><leafValues>0.22432062 -0.06635631</leafValues></_>
<_><internalNodes>0 -1 42 -0.0026209084</internalNodes><leafValues>0.18863086 -0.101771176</leafValues></_>
<_><internalNodes>0 -1 43 -0.00050283596</internalNodes><leafValues>-0.22396992 0.09291985</leafValues></_>
<_><internalNodes>0 -1 44 0.03271696</internalNodes><leafValues>-0.16869205 0.08620463</leafValues></_>
<_><internalNodes>0 -1 45 0.011327621</internalNodes><leafValues>-0.084098905 0.1573988</leafValues></_>
<_><internalNodes>0 -1 46 0.011868469</internalNodes><leafValues>-0.11924516 0.13950914</leafValues></_>
<_><internalNodes>0 -1 47 -0.012821972</internalNodes><leafValues>-0.25132245 0.053554147</leafValues></_>
      </weakClassifiers>
    </_>
  </stages>
  <features>
<_><rects><_>8 4 12 17 -1.</_><_>11 4 6 17 2.</_></rects></_>
<_><rects><_>13 17 8 4 -1.</_><_>13 19 8 2 2.</_></rects></_>
<_><rects><_>2 6 2 12 -1.</_><_>3 6 1 12 2.</_></rects></_>
<_><rects><_>18 4 4 9 -1.</_><_>20 4 2 9 2.</_></rects></_>
<_><rects><_>8 6 16 12 -1.</_><_>12 6 8 12 2.</_></rects></_>
<_><rects><_>15 1 6 14 -1.</_><_>15 8 6 7 2.</_></rects></_>
<_><rects><_>8 0 4 9 -1.</_><_>8 3 4 3 3.</_></rects></_>
<_><rects><_>5 2 16 12 -1.</_><_>5 2 8 6 2.</_><_>13 8 8 6 2.</_></rects></_>
<_><rects><_>14 15 6 6 -1.</_><_>14 18 6 3 2.</_></rects></_>
<_><rects><_>7 1 5 9 -1.</_><_>7 4 5 3 3.</_></rects></_>
<_><rects><_>8 9 2 12 -1.</_><_>8 15 2 6 2.</_></rects></_>
<_><rects><_>7 7 16 14 -1.</_><_>11 7 8 14 2.</_></rects></_>
<_><rects><_>7 20 15 2 -1.</_><_>7 21 15 1 2.</_></rects></_>
<_><rects><_>6 3 6 21 -1.</_><_>8 10 2 7 9.</_></rects></_>
<_><rects><_>7 2 6 8 -1.</_><_>10 2 3 8 2.</_></rects></_>
<_><rects><_>2 4 19 12 -1.</_><_>2 7 19 6 2.</_></rects></_>
<_><rects><_>6 1 9 3 -1.</_><_>6 2 9 1 3.</_></rects></_>
<_><rects><_>17 11 4 11 -1.</_><_>19 11 2 11 2.</_></rects></_>
<_><rects><_>2 3 2 14 -1.</_><_>3 3 1 14 2.</_></rects></_>
<_><rects><_>5 19 12 4 -1.</_><_>5 20 12 2 2.</_></rects></_>
<_><rects><_>16 8 2 14 -1.</_><_>16 8 1 7 2.</_><_>17 15 1 7 2.</_></rects></_>
<_><rects><_>3 3 2 14 -1.</_><_>4 3 1 14 2.</_></rects></_>
<_><rects><_>3 7 8 11 -1.</_><_>5 7 4 11 2.</_></rects></_>
<_><rects><_>5 9 17 6 -1.</_><_>5 11 17 2 3.</_></rects></_>
<_><rects><_>6 18 13 4 -1.</_><_>6 19 13 2 2.</_></rects></_>
<_><rects><_>10 6 7 8 -1.</_><_>10 8 7 4 2.</_></rects></_>
<_><rects><_>2 8 3 11 -1.</_><_>3 8 1 11 3.</_></rects></_>
<_><rects><_>0 8 6 12 -1.</_><_>2 8 2 12 3.</_></rects></_>
<_><rects><_>12 11 4 12 -1.</_><_>12 11 2 6 2.</_><_>14 17 2 6 2.</_></rects></_>
<_><rects><_>14 9 3 6 -1.</_><_>15 11 1 2 9.</_></rects></_>
<_><rects><_>3 9 3 11 -1.</_><_>4 9 1 11 3.</_></rects></_>
<_><rects><_>2 13 20 8 -1.</_><_>2 13 10 4 2.</_><_>12 17 10 4 2.</_></rects></_>
<_><rects><_>7 3 3 10 -1.</_><_>7 8 3 5 2.</_></rects></_>
<_><rects><_>2 8 3 11 -1.</_><_>3 8 1 11 3.</_></rects></_>
<_><rects><_>2 13 3 4 -1.</_><_>3 13 1 4 3.</_></rects></_>
<_><rects><_>3 2 20 21 -1.</_><_>3 9 20 7 3.</_></rects></_>
<_><rects><_>10 7 7 12 -1.</_><_>10 11 7 4 3.</_></rects></_>
<_><rects><_>15 6 8 12 -1.</_><_>15 9 8 6 2.</_></rects></_>
<_><rects><_>1 7 3 12 -1.</_><_>2 7 1 12 3.</_></rects></_>
<_><rects><_>14 15 1 8 -1.</_><_>14 19 1 4 2.</_></rects></_>
<_><rects><_>2 8 3 11 -1.</_><_>3 8 1 11 3.</_></rects></_>
<_><rects><_>2 13 3 3 -1.</_><_>3 13 1 3 3.</_></rects></_>
<_><rects><_>15 1 3 4 -1.</_><_>15 2 3 2 2.</_></rects></_>
<_><rects><_>2 10 4 6 -1.</_><_>2 12 4 2 3.</_></rects></_>
<_><rects><_>13 0 6 15 -1.</_><_>15 5 2 5 9.</_></rects></_>
<_><rects><_>3 9 3 12 -1.</_><_>4 9 1 12 3.</_></rects></_>
<_><rects><_>14 11 9 3 -1.</_><_>17 12 3 1 9.</_></rects></_>
<_><rects><_>9 5 15 12 -1.</_><_>9 9 15 4 3.</_></rects></_>
  </features>
</cascade>
</opencv_storage>
